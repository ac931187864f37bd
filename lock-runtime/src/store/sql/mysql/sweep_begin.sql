UPDATE lock_runtime_state
SET floor = GREATEST(floor, {floor}), sweep_at = UTC_TIMESTAMP(6) + INTERVAL {period} MICROSECOND
WHERE id = 1 AND sweep_at = {due}
