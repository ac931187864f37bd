-- $1 sku, $2 token. Returns the row's token afterwards, which is higher than $2 for a stale holder.
UPDATE stock SET fence = greatest(fence, $2) WHERE sku = $1 RETURNING remaining, fence
