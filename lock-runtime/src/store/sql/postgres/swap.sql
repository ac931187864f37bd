CALL lock_runtime_swap_v2(
    $1, $2, $3, $4, $5, $6, $7, $8 / ({same_server})::integer, $9, $10, $11, $12, $13, $14, $15, $16,
    NULL, NULL, NULL, NULL, NULL
)
