CREATE TABLE IF NOT EXISTS stock (
    sku text PRIMARY KEY,
    remaining bigint NOT NULL,
    -- The token of the latest holder to have claimed the row.
    fence bigint NOT NULL
);
CREATE TABLE IF NOT EXISTS orders (
    id text PRIMARY KEY,
    sku text NOT NULL REFERENCES stock,
    quantity bigint NOT NULL
);
