-- $1 order id
SELECT EXISTS (SELECT FROM orders WHERE id = $1)
