-- $1 sku, $2 token, $3 what remains. Writes nothing for a stale holder.
INSERT INTO stock (sku, fence, remaining) VALUES ($1, $2, $3)
ON CONFLICT (sku) DO UPDATE SET fence = $2, remaining = $3 WHERE stock.fence <= $2
