-- Nearside: store what the origin gave, unless a delete or an overwrite came first.
local key = KEYS[1]
local marker, stale, db, generation, ttl, window, value, replaces = unpack(ARGV)

if db ~= '0' then redis.call('SELECT', db) end
if redis.pcall('GET', marker) ~= generation then return 0 end
if not value then
  -- The marker remembers a 404, so whatever voids a lease also ends that.
  redis.call('DEL', key)
  redis.pcall('DEL', stale)
  redis.call('SET', marker, '404', 'PX', ttl)
elseif replaces == '1' then
  redis.call('SET', key, value, 'PX', ttl)
elseif not redis.call('SET', key, value, 'PX', ttl, 'NX') then
  return 0
end
if value and window ~= '0' and redis.pcall('COPY', key, stale, 'REPLACE') == 1 then
  redis.call('PEXPIRE', stale, string.format('%d', ttl + window))
end
return 1
