-- Nearside: store what the origin gave, unless a delete or an overwrite came first.
local key, marker, stale = KEYS[1], KEYS[2], KEYS[3]
local db, generation, ttl, window, value = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

if db ~= '0' then redis.call('SELECT', db) end
if redis.call('GET', marker) ~= generation then return 0 end
if not value then
  -- The marker remembers a 404, so whatever voids a lease also ends that.
  redis.call('DEL', key, stale)
  redis.call('SET', marker, '404', 'PX', ttl)
elseif ARGV[6] == '1' then
  redis.call('SET', key, value, 'PX', ttl)
elseif not redis.call('SET', key, value, 'PX', ttl, 'NX') then
  return 0
end
if value and window ~= '0' then redis.call('SET', stale, value, 'PX', string.format('%d', ttl + window)) end
return 1
