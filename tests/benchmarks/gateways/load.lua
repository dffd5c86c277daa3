-- wrk script. Arguments: the model, the number of messages, "stream" or "plain", and a seed.
-- BODY_OPENING, if set, replaces "messages":[ for another ingress.
-- The first and the last message are new in each request, so no prompt, run or label can be cached.
local words = {}
for word in ([[the quarterly report shows that revenue grew while support costs fell across most regions although
customers in several markets asked for clearer invoices faster refunds and better notice before planned maintenance
our team met on site to agree next steps review open orders and draft a short reply for each account manager]]):gmatch("%S+") do
  words[#words + 1] = word
end
local asks = { "Summarize this note.", "Draft a reply to this.", "Which category fits this?", "Extract the regions." }

local function prose(length)
  local picked, size = {}, 0
  while size < length do
    local word = words[math.random(#words)] .. (math.random(14) == 1 and "." or "")
    picked[#picked + 1], size = word, size + #word + 1
  end
  return table.concat(picked, " "):sub(1, length)
end

local pool, sent, head, middle, seed = {}, 0

local function message(role, text) return '{"role":"' .. role .. '","content":"' .. text .. '"}' end

local function fresh()
  local ask = asks[sent % #asks + 1]
  return message("user", ask .. " Ticket " .. seed .. "-" .. sent .. ": " .. pool[math.random(#pool)] .. " " .. pool[math.random(#pool)])
end

function init(args)
  seed = args[4]
  math.randomseed(tonumber(seed))
  for index = 1, 500 do pool[index] = prose(990) end
  head = '{"model":"' .. args[1] .. '",' .. (args[3] == "stream" and '"stream":true,' or "")
  head = head .. (os.getenv("BODY_OPENING") or '"messages":[')
  local between = {}
  for index = 2, tonumber(args[2]) - 1 do
    between[#between + 1] = message(index % 2 == 0 and "assistant" or "user", prose(2020))
  end
  middle = #between > 0 and "," .. table.concat(between, ",") .. ","
  wrk.method, wrk.headers["content-type"] = "POST", "application/json"
end

function request()
  sent = sent + 1
  return wrk.format(nil, nil, nil, head .. (middle and fresh() .. middle or "") .. fresh() .. "]}")
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('{"requests":%d,"failed":%d,"seconds":%f,"median_ms":%f,"p99_ms":%f}\n',
    summary.requests, errors.status + errors.read + errors.write + errors.connect + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
