-- KEYS: the geo set. ARGV: the channel, the announcement, its end, and then the write.
-- Gives the write's reply in a list, which is empty if nothing ran.
if type(redis.pcall('SPUBLISH', ARGV[1], ARGV[2])) == 'table' then
  return {}
end
local reply = redis.pcall(unpack(ARGV, 4))
redis.pcall('SPUBLISH', ARGV[1], ARGV[3])
return {reply}
