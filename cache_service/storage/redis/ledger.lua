-- The Redis ledger, format 2. One call runs one of `ops`, atomically, on one tenant's keys, which
-- share a hash slot. No op visits more than a bounded number of entries.
--
--   head      hash   All that must not be lost apart: epoch, clock, document states (d:), awaited
--                    documents (a:), event ids (e:), pairs reported wrong (w:), unfinished purges
--                    (erasing), and the queues `events` and `purges`. Redis evicts a key whole or
--                    not at all.
--   rows      hash   entry id -> "number size variant question-label embedder-label tag-labels..."
--   labels    zset   label .. entry id, in lexical order. The only way from a question to an entry
--                    is also the way that a purge takes, so none can be served yet missed by one.
--   used      zset   entry id by last use
--   expiry    zset   entry id by expiry
--   e:ID      hash   An entry. These keys have a TTL, so `volatile-lru` evicts them and no other.
--
-- The first five always exist, each with a blank member. If one is gone, a new epoch begins.
-- The other keys (feed, unswept, hits, order, lost, misses, feedback, reviews, counts, claims,
-- budgets) can be lost with no such harm.

local FORMAT, FEED_LENGTH = 2, 100000
local BATCH, MAX_WORK, MAX_BYTES = 200, 2000, 4194304

local call = redis.call
local head, rows, labels, used, expiry = unpack(KEYS)
local base = head:sub(1, -#'head' - 1)
local feed, unswept, hits = base .. 'feed', base .. 'unswept', base .. 'hits'
local lost, lost_hits, lost_times = base .. 'lost', base .. 'lost_hits', base .. 'lost_times'
local order, misses, miss_ranks = base .. 'order', base .. 'misses', base .. 'miss_ranks'
local op, nonce, lossless, run_id = ARGV[1], ARGV[2], ARGV[3] == '1', ARGV[4]
local ops, plain_ops, work = {}, {}, 0

local function field(name) return call('HGET', head, name) end
local function count(name) return tonumber(field(name) or 0) end
local function entry_key(id) return base .. 'e:' .. id end
local function id_of(member) return member:match('^[^:]*:(.*)') end
local function publish(value) call('XADD', feed, 'MAXLEN', '~', FEED_LENGTH, '*', 'q', value) end

-- A full Redis refuses a script's first write, unless that one frees memory, and no later one.
-- News that an answer is out of date must get through.
local function even_if_full() call('HDEL', head, '') end

-- Redis Cloud and Redis Software refuse INFO in a script. There the caller asks, and passes it in.
local function server_id(known)
  if run_id ~= '' then return run_id end
  local info = redis.pcall('INFO', 'server')
  local found = type(info) == 'string' and info:match('run_id:(%x+)')
  return found or (lossless and (known or '')) or error({ err = 'ERR the script needs the run_id' })
end

-- Another server process may hold an older copy (after a restart or a failover), and cannot say.
local function open()
  local format, known = unpack(call('HMGET', head, 'format', 'server'))
  local server = server_id(known)
  if format and tonumber(format) > FORMAT then
    error({ err = 'ERR the ledger has format ' .. format .. '; upgrade cache-service' })
  end
  if call('TOUCH', unpack(KEYS)) == #KEYS and (lossless or known == server) then
    -- Format 2 only adds, so older data needs no change. The stamp keeps older replicas off it.
    if tonumber(format) ~= FORMAT then redis.pcall('HSET', head, 'format', FORMAT) end
    if known ~= server then call('HSET', head, 'server', server) end
    return
  end
  call('UNLINK', rows, labels, used, expiry, feed, unswept, hits, lost, lost_hits, lost_times)
  call('UNLINK', order, misses, miss_ranks)
  call('HSET', head, 'format', FORMAT, 'server', server, 'epoch', nonce, 'bytes', 0, 'orphans', 0)
  call('HSETNX', head, 'clock', 0)
  call('HSETNX', head, 'last_purge', 0)
  call('HSET', rows, '', '')
  call('ZADD', labels, 0, '')
  call('ZADD', used, '+inf', '')
  call('ZADD', expiry, '+inf', '')
  publish('+' .. redis.sha1hex(nonce))
end

local function unpurged(epoch, last_purge)
  return field('epoch') == epoch and field('last_purge') == last_purge
end

-- Queues in the head: items `name:N`, for N above `name:first` and up to `name:last`.
local function push(name, item)
  call('HSET', head, name .. ':' .. call('HINCRBY', head, name .. ':last', 1), item)
end

local function pop_before(name, time)
  local place = name .. ':' .. count(name .. ':first') + 1
  local item = field(place)
  item = item and cjson.decode(item)
  if not item or item[1] >= tonumber(time) then return end
  call('HDEL', head, place)
  call('HINCRBY', head, name .. ':first', 1)
  return item
end

-- Entries

local function row_of(id)
  local row = {}
  for word in (call('HGET', rows, id) or ''):gmatch('%S+') do row[#row + 1] = word end
  return row[1] and row
end

local function drop(id)
  local row = row_of(id)
  if not row then return 0 end
  call('HDEL', rows, id)
  for i = 4, #row do call('ZREM', labels, row[i] .. id) end
  call('HDEL', hits, id)
  call('ZREM', used, id)
  call('ZREM', expiry, id)
  call('ZREM', order, id)
  call('HINCRBY', head, 'bytes', '-' .. row[2])
  publish(row[4])
  work = work + #row
  return call('UNLINK', entry_key(id))
end

-- The rest of an entry that Redis has evicted goes as soon as that is noticed.
local function fetch(id, ...)
  local values = call('HMGET', entry_key(id), 'key', ...)
  if values[1] then return values end
  drop(id)
end

local function fetch_whole(id) return fetch(id, 'meta', 'cites', 'embedder', 'vector', 'answer') end

local function labelled(label, limit)
  local ids = call('ZRANGEBYLEX', labels, '[' .. label, '(' .. label .. '\255', 'LIMIT', 0, limit)
  for i, member in ipairs(ids) do ids[i] = id_of(member) end
  return ids
end

function ops.read(questions, documents, pairs_asked)
  local entries, states, reported, asked = {}, {}, {}, {}
  local function add_state(name)
    local state = not asked[name] and field('d:' .. name)
    if state then states[#states + 1] = { name, state } end
    asked[name] = true
  end
  for _, name in ipairs(cjson.decode(documents)) do add_state(name) end
  for _, label in ipairs(cjson.decode(questions)) do
    for _, id in ipairs(labelled(label, -1)) do
      local values = fetch_whole(id)
      local waiting, hidden = call('HEXISTS', entry_key(id), 'waiting') == 1, false
      for _, citation in ipairs(values and cjson.decode(values[3]) or {}) do
        add_state(citation[1])
        hidden = hidden or (waiting and field('a:' .. citation[1]))
      end
      if values and not hidden then
        entries[#entries + 1] = { tonumber(call('HGET', rows, id):match('%d+')), id, values }
      end
    end
  end
  for _, pair in ipairs(cjson.decode(pairs_asked)) do
    if field('w:' .. pair) then reported[#reported + 1] = pair end
  end
  local facts = call('HMGET', head, 'epoch', 'clock', 'last_purge', 'documents', 'erasing', 'bytes')
  return { facts, call('HLEN', rows) - 1, states, entries, reported }
end

function ops.get(id) return row_of(id) and fetch_whole(id) end

function ops.find(id)
  local values = ops.get(id)
  return values and { tonumber(row_of(id)[1]), values, field('erasing') }
end

-- Some fields of the entries in a range of labels, and where to go on from if there may be more.
function ops.page(from, to, limit, ...)
  local found, bytes = {}, 0
  local members = call('ZRANGEBYLEX', labels, '(' .. from, '(' .. to, 'LIMIT', 0, limit)
  for i, member in ipairs(members) do
    local values = fetch(id_of(member), ...)
    for _, value in ipairs(values or {}) do bytes = bytes + (value and #value or 0) end
    if values then found[#found + 1] = { id_of(member), values } end
    if i == tonumber(limit) or bytes > MAX_BYTES or work > MAX_WORK then return { member, found } end
  end
  return { false, found }
end

-- One batch. Returns how many entries went.
function ops.evict(keep, now, max_entries, max_bytes)
  local evicted = 0
  while call('HLEN', rows) - 1 > tonumber(max_entries) or count('bytes') > tonumber(max_bytes) do
    local victims = call('ZRANGEBYSCORE', expiry, '-inf', now, 'LIMIT', 0, 2)
    if #victims == 0 then victims = call('ZRANGE', used, 0, 1) end
    local victim = victims[victims[1] == keep and 2 or 1]
    if not victim or victim == '' then break end
    drop(victim)
    evicted = evicted + 1
    if work > MAX_WORK or evicted == BATCH then break end
  end
  return evicted
end

-- Returns 0 if it is refused, and otherwise one more than it evicted.
function ops.put(epoch, last_purge, max_variants, max_entries, max_bytes, id, row, created, expires,
                 lifetime, ...)
  if not unpurged(epoch, last_purge) then return 0 end
  local number = call('HINCRBY', head, 'number', 1)
  local size, variant, question = row:match('(%d+) (%S+) (%S+)')
  local others, oldest, lowest = 0, nil, math.huge
  for _, other in ipairs(labelled(question, -1)) do
    local its_number, its_variant = call('HGET', rows, other):match('(%d+) %d+ (%S+)')
    if its_variant == variant then
      drop(other)
    else
      others = others + 1
      if tonumber(its_number) < lowest then oldest, lowest = other, tonumber(its_number) end
    end
  end
  if others >= tonumber(max_variants) then drop(oldest) end

  call('UNLINK', entry_key(id))
  call('HSET', entry_key(id), ...)
  call('EXPIRE', entry_key(id), lifetime)
  call('HSET', rows, id, number .. ' ' .. row)
  for label in row:gmatch('%S+:') do call('ZADD', labels, 0, label .. id) end
  call('ZADD', used, created, id)
  call('ZADD', expiry, expires, id)
  call('ZADD', order, number, id)
  call('HINCRBY', head, 'bytes', size)
  publish(question)
  return 1 + ops.evict(id, created, max_entries, max_bytes)
end

function ops.set_vector(id, label, embedder, vector)
  local row = row_of(id)
  if not row or not fetch(id) then return end
  call('HSET', entry_key(id), 'embedder', embedder, 'vector', vector)
  call('ZREM', labels, row[5] .. id)
  call('ZADD', labels, 0, label .. id)
  row[5] = label
  call('HSET', rows, id, table.concat(row, ' '))
  publish(row[4])
end

function ops.mark_used(now, counts)
  for id, amount in pairs(cjson.decode(counts)) do
    if id ~= '' and call('HEXISTS', rows, id) == 1 then
      call('ZADD', used, 'XX', now, id)
      call('HINCRBY', hits, id, amount)
    end
  end
end

-- Returns how many of the ids it got through, and how many entries that removed.
function ops.remove(...)
  local ids, removed = { ... }, 0
  for i, id in ipairs(ids) do
    removed = removed + drop(id)
    if work > MAX_WORK then return { i, removed } end
  end
  return { #ids, removed }
end

-- `order` has the entries' ids by number. An earlier release did not keep it.

-- Returns the cursor to go on from, if there may be more to mend.
function ops.mend_order(cursor)
  if cursor == '0' and call('ZCARD', order) == call('HLEN', rows) - 1 then return false end
  even_if_full()
  if cursor == '0' and call('ZCARD', order) >= call('HLEN', rows) then call('UNLINK', order) end
  local onward, found = unpack(call('HSCAN', rows, cursor, 'COUNT', BATCH))
  for i = 1, #found, 2 do
    if found[i] ~= '' then call('ZADD', order, found[i + 1]:match('%d+'), found[i]) end
  end
  return onward ~= '0' and onward
end

-- Returns nothing if all that it looked at were gone, and it must be asked again.
function ops.newest(before, limit)
  local found, bytes = {}, 0
  local listed = call('ZREVRANGEBYSCORE', order, '(' .. before, '-inf', 'WITHSCORES', 'LIMIT', 0, limit)
  for i = 1, #listed, 2 do
    local values = ops.get(listed[i])
    if values then found[#found + 1] = { listed[i + 1], listed[i], values } end
    if not values then call('ZREM', order, listed[i]) end
    for _, value in ipairs(values or {}) do bytes = bytes + (value and #value or 0) end
    if bytes > MAX_BYTES or work > MAX_WORK then break end
  end
  return (#found > 0 or #listed == 0) and found
end

function ops.usage(...) return { call('HLEN', rows) - 1, ... and call('HMGET', hits, ...) or {} } end

-- Documents and purges

function ops.has_event(event) return call('HEXISTS', head, 'e:' .. event) end

function ops.revise(epoch, clock, states, announced, event, event_record)
  if field('epoch') ~= epoch or field('clock') ~= clock then return 0 end
  even_if_full()
  call('HINCRBY', head, 'clock', 1)
  for _, item in ipairs(cjson.decode(states)) do
    local name, label, state = unpack(item)
    call('HINCRBY', head, 'documents', call('HSET', head, 'd:' .. name, state))
    if announced == '1' then call('HDEL', head, 'a:' .. name) end
    if labelled(label, 1)[1] then call('HSET', unswept, label, clock .. ' ' .. label) end
  end
  if event ~= '' and call('HSETNX', head, 'e:' .. event, 1) == 1 then push('events', event_record) end
  return 1
end

function ops.await_documents(...)
  for _, name in ipairs({ ... }) do call('HSET', head, 'a:' .. name, 1) end
end

-- From here on, no put, review or feedback that was decided before the purge can land, and readers
-- leave out what it covers. `erasing` maps its clock to "the last entry's number, then its record".
function ops.begin_purge(now, tags, record)
  even_if_full()
  local clock, erasing = call('HINCRBY', head, 'clock', 1), cjson.decode(field('erasing') or '{}')
  erasing[tostring(clock)] = (field('number') or '0') .. ' ' .. record
  call('HSET', head, 'last_purge', clock, 'erasing', cjson.encode(erasing))
  push('purges', string.format('[%s,%d,%s]', now, clock, tags))
  return { clock, erasing[tostring(clock)] }
end

function ops.erasing() return field('erasing') end

function ops.end_purge(clock)
  local erasing = cjson.decode(field('erasing') or '{}')
  erasing[clock] = nil
  call('HDEL', head, 'erasing')
  if next(erasing) then call('HSET', head, 'erasing', cjson.encode(erasing)) end
end

-- As `remove`, sparing what was stored after the entry of that number.
function ops.remove_up_to(last, ...)
  local ids, removed = { ... }, 0
  for i, id in ipairs(ids) do
    local number = (call('HGET', rows, id) or ''):match('%d+')
    if number and tonumber(number) <= tonumber(last) then removed = removed + drop(id) end
    if work > MAX_WORK then return { i, removed } end
  end
  return { #ids, removed }
end

-- Newest first, from the place given (0 for the newest), with the place to go on from.
function ops.purges_since(clock, place)
  local found = {}
  place = place == '0' and count('purges:last') or tonumber(place)
  while #found < BATCH do
    local item = field('purges:' .. place)
    if not item or cjson.decode(item)[2] <= tonumber(clock) then return { 0, found } end
    found[#found + 1], place = item, place - 1
  end
  return { place, found }
end

-- Feedback and reviews: hashes of "number record".

local feedback, reviews, review_times = base .. 'feedback', base .. 'reviews', base .. 'review_times'

-- Verdicts in the order in which they are dropped, and their sizes. Format 1 counted none.
local feedback_order, feedback_sizes = base .. 'feedback_order', base .. 'feedback_sizes'
local WRONG_LAST = 2 ^ 40

-- The names of a stored question's newest reports.
local function objections(stored) return base .. 'objections:' .. redis.sha1hex(stored) end

function ops.objections(...)
  local found = {}
  for _, stored in ipairs({ ... }) do
    for _, name in ipairs(call('ZRANGE', objections(stored), 0, -1)) do
      local row = call('HGET', feedback, name)
      if row then found[#found + 1] = row:match(' (.*)') end
    end
  end
  return found
end

function ops.add_feedback(epoch, last_purge, name, pair, wrong, record, most, size, max_bytes)
  if epoch ~= '' and not unpurged(epoch, last_purge) then return 0 end
  even_if_full()
  local old = call('HGET', feedback, name)
  local number = old and old:match('%d+') or call('HINCRBY', head, 'number', 1)
  local marked = old and cjson.decode(old:match(' (.*)'))[4] == false and field('w:' .. pair)
  if wrong == '1' and not marked then call('HINCRBY', head, 'w:' .. pair, 1) end
  if wrong == '1' or not old then call('HSET', feedback, name, number .. ' ' .. record) end
  if wrong == '1' then
    local names = objections(cjson.decode(record)[2])
    call('ZADD', names, number, name)
    call('ZREMRANGEBYRANK', names, 0, -most - 1)
  end
  if call('ZCARD', feedback_order) + 1 ~= call('HLEN', feedback_sizes) then
    call('UNLINK', feedback_order, feedback_sizes)
  end
  call('ZADD', feedback_order, 'GT', number + ((wrong == '1' or marked) and WRONG_LAST or 0), name)
  local added = call('HSETNX', feedback_sizes, name, size) == 1
  call('HINCRBY', feedback_sizes, '', added and size or 0)
  for _ = 1, MAX_WORK do
    if tonumber(call('HGET', feedback_sizes, '')) <= tonumber(max_bytes) then break end
    local oldest = call('ZRANGE', feedback_order, 0, 1)
    oldest = oldest[oldest[1] == name and 2 or 1]
    if not oldest then break end
    ops.erase_feedback(oldest)
  end
  return 1
end

function ops.erase_feedback(...)
  for _, name in ipairs({ ... }) do
    local old, mark = call('HGET', feedback, name), 'w:' .. name:match('%x+')
    call('HDEL', feedback, name)
    call('ZREM', feedback_order, name)
    local size = call('HGET', feedback_sizes, name)
    if size then
      call('HDEL', feedback_sizes, name)
      call('HINCRBY', feedback_sizes, '', '-' .. size)
    end
    local wrong = old and cjson.decode(old:match(' (.*)'))[4] == false
    if wrong then call('ZREM', objections(cjson.decode(old:match(' (.*)'))[2]), name) end
    if wrong and call('HINCRBY', head, mark, -1) <= 0 then call('HDEL', head, mark) end
  end
end

function ops.erase_reviews(...)
  for _, name in ipairs({ ... }) do
    call('HDEL', reviews, name)
    call('ZREM', review_times, name)
  end
end

local function mend_reviews()
  if call('HLEN', reviews) ~= call('ZCARD', review_times) then
    call('UNLINK', reviews, review_times)
  end
end

function ops.add_review(epoch, last_purge, limit, name, created, record)
  if not unpurged(epoch, last_purge) then return end
  mend_reviews()
  call('HSET', reviews, name, call('HINCRBY', head, 'number', 1) .. ' ' .. record)
  call('ZADD', review_times, created, name)
  ops.erase_reviews(unpack(call('ZRANGE', review_times, 0, -limit - 1)))
end

function ops.scan(name, pattern, cursor)
  return call('HSCAN', base .. name, cursor, 'MATCH', pattern, 'COUNT', BATCH)
end

-- Lost questions: a hash of "hits record", ranked by hits and by time.

function ops.erase_lost(...)
  for _, name in ipairs({ ... }) do
    call('HDEL', lost, name)
    call('ZREM', lost_hits, name)
    call('ZREM', lost_times, name)
  end
end

local function mend_lost()
  local size = call('HLEN', lost)
  if size ~= call('ZCARD', lost_hits) or size ~= call('ZCARD', lost_times) then
    call('UNLINK', lost, lost_hits, lost_times)
  end
end

-- As `remove`, noting each question in the same step, so that none outlives a purge of its entry.
function ops.lose(now, limit, items)
  mend_lost()
  local done, removed = 0, 0
  for _, item in ipairs(cjson.decode(items)) do
    local id, name, record = unpack(item)
    local amount = call('HGET', hits, id) or 0
    if drop(id) == 1 then
      call('HSET', lost, name, call('ZINCRBY', lost_hits, amount, name) .. ' ' .. record)
      call('ZADD', lost_times, now, name)
      removed = removed + 1
    end
    done = done + 1
    if work > MAX_WORK then break end
  end
  ops.erase_lost(unpack(call('ZRANGE', lost_hits, 0, -limit - 1)))
  return { done, removed }
end

-- Returns 1 if there may be more to forget.
function ops.forget_lost(before)
  mend_lost()
  local old = call('ZRANGEBYSCORE', lost_times, '-inf', '(' .. before, 'LIMIT', 0, BATCH)
  ops.erase_lost(unpack(old))
  return #old == BATCH and 1 or 0
end

-- Missed questions: a hash of "count cost record", and their ranks. There are at most a thousand.

function ops.erase_misses(...)
  call('HDEL', misses, ...)
  call('ZREM', miss_ranks, ...)
end

function ops.misses() return call('HVALS', misses) end

function ops.add_misses(epoch, last_purge, limit, items, costs)
  if not unpurged(epoch, last_purge) then return 0 end
  if call('HLEN', misses) ~= call('ZCARD', miss_ranks) then call('UNLINK', misses, miss_ranks) end
  local function add(name, times, cost, record)
    local had, paid, held = (call('HGET', misses, name) or '0 0 '):match('(%d+) (%d+) (.*)')
    call('HSET', misses, name, string.format('%d %d ', had + times, paid + cost) .. (record or held))
  end
  for _, item in ipairs(cjson.decode(items)) do
    local name, times, record = unpack(item)
    local inherited = 0
    if call('HEXISTS', misses, name) == 0 and call('HLEN', misses) >= tonumber(limit) then
      local lowest = call('ZRANGE', miss_ranks, 0, 0, 'WITHSCORES')
      ops.erase_misses(lowest[1])
      inherited = lowest[2]
    end
    call('ZINCRBY', miss_ranks, inherited + times, name)
    add(name, times, 0, record)
  end
  for name, cost in pairs(cjson.decode(costs)) do
    if call('HEXISTS', misses, name) == 1 then add(name, 0, cost) end
  end
  return 1
end

-- The sweeper

function ops.expired(now, limit) return call('ZRANGEBYSCORE', expiry, '-inf', now, 'LIMIT', 0, limit) end

function ops.unswept() return call('HRANDFIELD', unswept, 1, 'WITHVALUES') end

-- Note how far a document's entries are swept, unless it was revised again meanwhile.
function ops.swept(label, before, after)
  if call('HGET', unswept, label) ~= before then return end
  call('HDEL', unswept, label)
  if after ~= '' then call('HSET', unswept, label, after) end
end

-- Returns 1 if there may be more to forget.
function ops.forget_old(events_before, purges_before, reviews_before)
  mend_reviews()
  local old = call('ZRANGEBYSCORE', review_times, '-inf', '(' .. reviews_before, 'LIMIT', 0, BATCH)
  ops.erase_reviews(unpack(old))
  for _ = 1, BATCH do
    local event, purge = pop_before('events', events_before), pop_before('purges', purges_before)
    if event then call('HDEL', head, 'e:' .. event[2]) end
    if not event and not purge then return #old == BATCH and 1 or 0 end
  end
  return 1
end

-- Erase entries of earlier epochs, which nothing leads to. Returns 1 if there may be more.
function ops.erase_orphans()
  local cursor = field('orphans')
  if not cursor then return 0 end
  local found = call('SCAN', cursor, 'MATCH', entry_key('*'), 'COUNT', MAX_WORK)
  call('HDEL', head, 'orphans')
  for _, key in ipairs(found[2]) do
    if call('HEXISTS', rows, key:sub(#entry_key('') + 1)) == 0 then call('UNLINK', key) end
  end
  if found[1] == '0' then return 0 end
  call('HSET', head, 'orphans', found[1])
  return 1
end

-- The feed. A position is a record's id and value, so one from another history is never accepted.
-- A value is a question's label, or a nonce: after "+" where an epoch begins, else after "-".

local function position(record) return record[1] .. ' ' .. record[2][2] end

function ops.feed_end()
  if call('EXISTS', feed) == 0 then
    even_if_full()
    publish('-' .. redis.sha1hex(nonce))
  end
  return position(call('XREVRANGE', feed, '+', '-', 'COUNT', 1)[1])
end

function ops.changes(from, embedder, limit)
  limit = math.min(limit, BATCH)
  local records = call('XRANGE', feed, from:match('%S+'), '+', 'COUNT', limit + 1)
  if #records == 0 then return false end
  local at_start = from == '-' and records[1][2][2]:sub(1, 1) == '+'
  if not at_start and position(records[1]) ~= from then return false end
  local points, seen = {}, {}
  for i = 2, #records do
    local label = records[i][2][2]
    if label:sub(1, 1) == 'q' and not seen[label] then
      seen[label] = { label }
      points[#points + 1] = seen[label]
      for _, id in ipairs(labelled(label, -1)) do
        local key, its_embedder, vector = unpack(fetch(id, 'embedder', 'vector') or {})
        if its_embedder == embedder and vector ~= '' then
          seen[label][2], seen[label][3] = key, vector
          break
        end
      end
    end
  end
  return { position(records[#records]), points, #records <= limit }
end

-- A write that a full or read-only server refuses. Returns how many keys the server has evicted.
function ops.check()
  call('HINCRBY', head, 'number', 1)
  local stats = redis.pcall('INFO', 'stats')
  return type(stats) == 'string' and tonumber(stats:match('evicted_keys:(%d+)')) or 0
end

-- A write for WAIT to wait on.
function ops.beacon()
  even_if_full()
  call('HINCRBY', head, 'number', 1)
end

-- These hold in any epoch.

-- A writer numbers its batches, so that it can safely repeat one whose reply it never got.
function plain_ops.add_counts(writer, batch, counts)
  local mark = base .. 'writer:' .. writer
  if tonumber(call('GET', mark) or 0) >= tonumber(batch) then return end
  call('SET', mark, batch, 'EX', 86400)
  for name, amount in pairs(cjson.decode(counts)) do call('HINCRBY', base .. 'counts', name, amount) end
end

function plain_ops.drop_counts(...) call('HDEL', base .. 'counts', ...) end

function plain_ops.counts() return call('HGETALL', base .. 'counts') end

function plain_ops.claim(name, holder, milliseconds)
  local key = base .. 'claim:' .. name
  if (call('GET', key) or holder) ~= holder then return 0 end
  call('SET', key, holder, 'PX', milliseconds)
  return 1
end

function plain_ops.release(name, holder)
  local key = base .. 'claim:' .. name
  if call('GET', key) == holder then call('DEL', key) end
end

-- Returns what was spent and held of each budget before this hold, which is made if all had room.
function plain_ops.hold(holder, limits, amount, now, lifetime)
  local budgets, totals, room = cjson.decode(limits), {}, true
  for i, budget in ipairs(budgets) do
    local key, held = base .. 'held:' .. budget[1], 0
    local holds = call('HGETALL', key)
    for j = 1, #holds, 2 do
      local size, since = holds[j + 1]:match('(%S+) (%S+)')
      if since + lifetime > tonumber(now) then held = held + size else call('HDEL', key, holds[j]) end
    end
    totals[i] = { tonumber(call('GET', base .. 'spent:' .. budget[1]) or 0), held }
    room = room and totals[i][1] + held < budget[2]
  end
  for _, budget in ipairs(room and budgets or {}) do
    call('HSET', base .. 'held:' .. budget[1], holder, amount .. ' ' .. now)
    call('EXPIRE', base .. 'held:' .. budget[1], lifetime)
  end
  return totals
end

function plain_ops.spend(holder, lifetimes, amount)
  for _, budget in ipairs(cjson.decode(lifetimes)) do
    if amount ~= '0' then
      call('INCRBY', base .. 'spent:' .. budget[1], amount)
      call('EXPIRE', base .. 'spent:' .. budget[1], budget[2])
    end
    call('HDEL', base .. 'held:' .. budget[1], holder)
  end
end

function plain_ops.exchange(name, time, text)
  local key = base .. 'edition:' .. name
  local held = call('HMGET', key, 'time', 'text')
  if tonumber(held[1] or 0) < tonumber(time) then
    call('HSET', key, 'time', time, 'text', text)
  elseif held[1] and (held[1] ~= time or held[2] ~= text) then
    return held
  end
end

if not plain_ops[op] then open() end
return (plain_ops[op] or ops[op])(unpack(ARGV, 5))
