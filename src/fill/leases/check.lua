-- Nearside: keep the fill just made only if nothing voided it.
if redis.call('GET', KEYS[2]) ~= ARGV[1] then
  if not ARGV[4] or redis.pcall('GET', KEYS[1]) == ARGV[4] then redis.call('DEL', KEYS[1]) end
  return 0
end
local left = redis.pcall('PTTL', KEYS[1])
if type(left) == 'number' and left > 0 then
  left = math.ceil(left * ARGV[2])
  if ARGV[2] ~= '1' then redis.pcall('PEXPIRE', KEYS[1], string.format('%d', left)) end
  if ARGV[3] ~= '0' and redis.pcall('COPY', KEYS[1], KEYS[3], 'REPLACE') == 1 then
    redis.pcall('PEXPIRE', KEYS[3], string.format('%d', left + ARGV[3]))
  end
end
return 1
