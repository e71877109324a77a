-- Nearside: a read has missed, or may. Marks the key as being recomputed, and tries for its lock.
local key, marker, lock = KEYS[1], KEYS[2], KEYS[3]
local db, token = ARGV[1], ARGV[2]
local lease, memory, due_within = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local locks_always = ARGV[6] == '1'

if db ~= '0' then redis.call('SELECT', db) end
-- The key's PTTL is given where its slot is being moved, and only the marker is at hand.
local left = tonumber(ARGV[7]) or redis.call('PTTL', key)
local missing, due = left == -2, left >= 0 and left < due_within
local generation, digest, holder, held_for = '', '', '', 0
if missing or due or locks_always then
  generation = redis.call('GET', marker)
  if generation == '404' and missing then
    return {1, generation, digest, holder, held_for}
  elseif not generation or generation == '404' then
    generation = token
    redis.call('SET', marker, token, 'PX', 2 * memory)
  elseif redis.call('PTTL', marker) < memory then
    -- Seldom, since every change to the marker wakes those who wait.
    redis.call('PEXPIRE', marker, 2 * memory)
  end
end
if due then
  local value = redis.pcall('GET', key)
  if type(value) == 'string' then digest = redis.sha1hex(value) end
end
if lease > 0 and (missing or due or locks_always) then
  -- Locks are all in db 0, as on lock nodes.
  if db ~= '0' then redis.call('SELECT', 0) end
  redis.call('SET', lock, token, 'NX', 'PX', lease)
  holder, held_for = redis.call('GET', lock), redis.call('PTTL', lock)
end
return {missing and 1 or 0, generation, digest, holder, held_for}
