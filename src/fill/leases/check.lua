-- Nearside: keep the fill just made only if nothing voided it.
local key = KEYS[1]
local marker, stale, generation, share, longest, window, voids, items, only_value = unpack(ARGV)
items, longest = tonumber(items), tonumber(longest)

-- A push onto a list that was there is a second fill if it repeats the list, and else unknown.
local function is_whole_list()
  local rest = redis.pcall('LRANGE', key, items, -1)
  if #rest == 0 or #rest ~= items or items == 1 then return #rest == 0 and not rest.err end
  for place, item in ipairs(redis.call('LRANGE', key, 0, items - 1)) do
    if item ~= rest[place] then return false end
  end
  return not redis.pcall('LTRIM', key, 0, items - 1).err
end

if redis.pcall('GET', marker) ~= generation or (items > 0 and not is_whole_list()) then
  if not only_value or redis.pcall('GET', key) == only_value then redis.call('DEL', key) end
  return 0
end
local left = redis.pcall('PTTL', key)
if type(left) == 'number' then
  local life = left > 0 and math.ceil(left * share) or left
  if longest > 0 and (life == -1 or life > longest) then life = longest end
  if life ~= left then redis.pcall('PEXPIRE', key, string.format('%d', life)) end
  if life > 0 and window ~= '0' and redis.pcall('COPY', key, stale, 'REPLACE') == 1 then
    redis.pcall('PEXPIRE', stale, string.format('%d', life + window))
  end
end
if voids == '1' then redis.call('DEL', marker) end
return 1
