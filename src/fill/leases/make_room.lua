-- Nearside: let SET NX answer an early miss, if the value is still the one that was live then.
local key, marker, generation, digest = KEYS[1], unpack(ARGV)
local value = redis.pcall('GET', key)
if type(value) == 'string' and redis.sha1hex(value) == digest and redis.pcall('GET', marker) == generation then
  redis.call('DEL', key)
end
return 1
