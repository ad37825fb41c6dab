-- One guard's turn at a tenant: it appends records, takes or returns the lock,
-- keeps the lease, and compares clocks.
local stateKey, logKey = KEYS[1], KEYS[2]
local id, lock, lease, stall = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local clock, slice = tonumber(ARGV[5]), tonumber(ARGV[6])
local lockTime, leaseTime, keyTime = tonumber(ARGV[7]), tonumber(ARGV[8]), ARGV[9]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local stored = redis.call('HGET', stateKey, 'state')
local s = stored and cjson.decode(stored) or { last = '', clock = '0', slice = 0, marks = {}, term = '' }
local function holder(hold)
  return hold and hold.expires >= now and hold.id or ''
end

if clock > tonumber(s.clock) then
  s.clock = ARGV[5]
end
-- A record matters for five slices. marks has the last id before each of them.
if slice > s.slice then
  s.slice = slice
  table.insert(s.marks, s.last)
  if #s.marks > 5 then
    local oldest = table.remove(s.marks, 1)
    if oldest ~= '' then
      redis.call('XTRIM', logKey, 'MINID', oldest)
    end
  end
end

local before = s.last
for i = 10, #ARGV do
  s.last = redis.call('XADD', logKey, '*', id, ARGV[i])
end

if lock == 'take' and (holder(s.lock) == '' or holder(s.lock) == id) then
  s.lock = { id = id, expires = now + lockTime }
elseif lock == 'return' and holder(s.lock) == id then
  s.lock = nil
end

-- 'keep' is for the holder: it gets the lease back unless another guard has had it since.
local hadLease = s.lease and s.lease.id == id
if lease == 'return' then
  if hadLease then
    s.lease = nil
  end
elseif hadLease or (lease == 'take' and holder(s.lease) == '') or (lease == 'keep' and not s.lease) then
  if not hadLease then
    s.term = id .. ':' .. string.format('%.0f', now)
  end
  s.lease = { id = id, expires = now + leaseTime }
end

if stall == 'yes' then
  s.stall = { id = id, expires = now + leaseTime }
elseif stall == 'no' and holder(s.stall) == id then
  s.stall = nil
end

redis.call('HSET', stateKey, 'state', cjson.encode(s), 'last', s.last)
redis.call('PEXPIRE', stateKey, keyTime)
redis.call('PEXPIRE', logKey, keyTime)
return { s.clock, before, s.last, holder(s.lock), holder(s.lease), s.term, holder(s.stall) }
