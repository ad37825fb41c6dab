-- Keeps a guard a member, and returns the seed, the members, the absent and the tenants.
-- A guard whose settings differ from a living member's gets only those settings.
local seedKey, membersKey, tenantsKey = KEYS[1], KEYS[2], KEYS[3]
local id, self, settings, seed, founded = ARGV[1], ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
local leaseTime, keyTime = tonumber(ARGV[6]), ARGV[7]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local members, absent = { self }, {}
local stored = redis.call('HGETALL', membersKey)
for i = 1, #stored, 2 do
  local member = cjson.decode(stored[i + 1])
  if member.expires + keyTime < now then
    redis.call('HDEL', membersKey, stored[i])
  elseif member.expires < now then
    absent[#absent + 1] = member.self
  elseif member.settings ~= settings then
    return { member.settings }
  elseif stored[i] ~= id then
    members[#members + 1] = member.self
  end
end

local current = redis.call('HMGET', seedKey, 'seed', 'founded')
if not current[1] or (founded > 0 and founded < tonumber(current[2])) then
  current = { seed, string.format('%.0f', founded > 0 and founded or now) }
  redis.call('HSET', seedKey, 'seed', current[1], 'founded', current[2])
end
redis.call('HSET', membersKey, id, cjson.encode({ expires = now + leaseTime, settings = settings, self = self }))

for i = 8, #ARGV do
  redis.call('ZADD', tenantsKey, now + leaseTime, ARGV[i])
end
redis.call('ZREMRANGEBYSCORE', tenantsKey, '-inf', now)
for _, key in ipairs(KEYS) do
  redis.call('PEXPIRE', key, keyTime)
end

local reply = { current[1], current[2], tostring(#members), tostring(#absent) }
for _, list in ipairs({ members, absent, redis.call('ZRANGE', tenantsKey, 0, -1) }) do
  for _, item in ipairs(list) do
    reply[#reply + 1] = item
  end
end
return reply
