-- $1 sku, $2 token, $3 what remains, $4 order id, $5 quantity. Writes nothing for a stale holder.
WITH sold AS (UPDATE stock SET remaining = $3 WHERE sku = $1 AND fence = $2 RETURNING sku)
INSERT INTO orders (id, sku, quantity) SELECT $4, sku, $5 FROM sold
