-- A Wireshark dissector for the trainer protocol of Unreal Engine's Learning Agents.
-- Written by `lakit spec export --wireshark`. Copy it to Wireshark's personal Lua plugins folder, or run
--     tshark -X lua_script:THIS_FILE -r CAPTURE -Y lakit
-- Only the config gives the size of later messages, so the capture has to include a connection's start.

local PROTOCOL = nil --[[ the release's layouts ]]

local PREVIEW = 8 -- how many values of an array are shown as text
local DEEPEST_JSON = 400

-- JSON. Only keys, numbers and booleans matter here, so strings keep their escapes.

local function skip(text, at)
    return text:find("%S", at) or error("it ends early", 0)
end

local function read_string(text, at)
    local stop = at + 1
    while true do
        stop = text:find('["\\]', stop) or error("a string has no end", 0)
        if text:sub(stop, stop) == '"' then return text:sub(at + 1, stop - 1), stop + 1 end
        stop = stop + 2
    end
end

local function read_json(text, at, depth)
    if depth > DEEPEST_JSON then error("it is nested too deeply", 0) end
    at = skip(text, at)
    local first = text:sub(at, at)
    if first == '"' then return read_string(text, at) end
    local closer = ({ ["{"] = "}", ["["] = "]" })[first]
    if not closer then
        local word = text:match("^[%w+.-]+", at) or error("no value starts at byte " .. at - 1, 0)
        return tonumber(word) or word == "true", at + #word
    end
    local node = {}
    at = skip(text, at + 1)
    while text:sub(at, at) ~= closer do
        local key = #node + 1
        if first == "{" then
            key, at = read_string(text, at)
            at = skip(text, at) + 1
        end
        node[key], at = read_json(text, at, depth + 1)
        at = skip(text, at)
        if text:sub(at, at) == "," then at = skip(text, at + 1) end
    end
    return node, at + 1
end

-- The fields that Wireshark can filter by.

local TYPES = {
    u8 = { 1, "uint8", "le_uint" }, u16 = { 2, "uint16", "le_uint" },
    u32 = { 4, "uint32", "le_uint" }, u64 = { 8, "uint64", "le_uint64" },
    i8 = { 1, "int8", "le_int" }, i16 = { 2, "int16", "le_int" },
    i32 = { 4, "int32", "le_int" }, i64 = { 8, "int64", "le_int64" },
    f32 = { 4, "float", "le_float" }, f64 = { 8, "double", "le_float" },
}

local lakit = Proto("lakit", "Learning Agents trainer protocol")
local problem = ProtoExpert.new("lakit.problem", "Problem", expert.group.MALFORMED, expert.severity.ERROR)
lakit.experts = { problem }

local shown = {
    signal = ProtoField.uint8("lakit.signal", "signal"),
    message = ProtoField.string("lakit.message", "message"),
    sender = ProtoField.string("lakit.sender", "sender"),
}
local kinds = { signal = "taken", message = "taken", sender = "taken", problem = "taken" }
for _, message in ipairs(PROTOCOL.messages) do
    for _, field in ipairs(message.fields) do
        local kind = #field.shape == 0 and TYPES[field.type][2] or field.name == "json" and "string" or "bytes"
        local name = field.name:gsub("[^A-Za-z0-9_]", "_")
        if (kinds[name] or kind) ~= kind then name = message.name .. "." .. name end
        kinds[name] = kind
        shown[name] = shown[name] or ProtoField[kind]("lakit." .. name, field.name)
        field.shown = shown[name]
    end
end
lakit.fields = shown

lakit.prefs.short_experience = Pref.bool("Short experience", false, "Nothing on the wire marks this form")

-- Walking a layout.

local function number_at(buffer, at, type_name)
    local range = buffer(at, TYPES[type_name][1])
    local value = range[TYPES[type_name][3]](range)
    return type(value) == "number" and value or value:tonumber()
end

local function entry_of(config, list, id)
    for _, entry in ipairs(type(config[list]) == "table" and config[list] or {}) do
        if type(entry) == "table" and entry.Id == id then return entry end
    end
    return nil
end

local function need(entry, key, kind)
    if not entry then error("no config of this connection gives " .. key, 0) end
    local value = type(entry) == "table" and entry[key]
    if type(value) ~= kind or (kind == "number" and (value < 0 or value % 1 ~= 0)) then
        error("the config has no usable " .. key, 0)
    end
    return value
end

-- Returns the message's slots and where it ends, or nothing while a number that sizes it is still to come.
local function walk(message, buffer, start, config)
    local slots, values, at = {}, {}, start + 1
    local entry = config and entry_of(config, "ReplayBuffers", 0)
    for _, field in ipairs(message.fields) do
        local width = TYPES[field.type][1]
        if #field.shape == 0 then
            if field.selects and not config then error("no config of this connection gives its size", 0) end
            if at + width > buffer:len() then return nil end
            local value = number_at(buffer, at, field.type)
            values[field.name] = value
            if field.selects then
                entry = entry_of(config, field.selects, value)
                    or error(("%s is %d, which is no id of %s"):format(field.name, value, field.selects), 0)
            end
            local most = field.most and need(entry, field.most, "number") or PROTOCOL.limits[field.limit]
            if most and (value < 0 or value > most) then
                error(("%s is %.0f, outside 0 to %.0f"):format(field.name, value, most), 0)
            end
            slots[#slots + 1] = { field = field, at = at, size = width, value = value }
            at = at + width
        elseif not field.when or values[field.when] and values[field.when] ~= 0
            or not values[field.when] and need(entry, field.when, "boolean") then
            for index, source in ipairs(field.each and need(entry, field.each, "table") or { entry or false }) do
                local size, shape = width, {}
                for axis, side in ipairs(field.shape) do
                    local length = type(side) == "number" and side or values[side]
                        or need(axis == 1 and entry or source, side, "number")
                    size, shape[axis] = size * length, ("%.0f"):format(length)
                end
                if size < 0 or at + size - start >= 2 ^ 31 then
                    error(field.name .. " has a size that Wireshark cannot hold", 0)
                end
                local label = field.each and ("%s[%d]"):format(field.name, index - 1) or field.name
                slots[#slots + 1] = { field = field, at = at, size = size, label = label, shape = shape }
                at = at + size
            end
        end
    end
    return slots, at
end

-- Showing a message.

local function array_text(buffer, slot)
    local field, words = slot.field, {}
    local text = ("%s: %s[%s]"):format(slot.label, field.type, table.concat(slot.shape, ", "))
    if field.opaque then return text end
    local width = TYPES[field.type][1]
    for at = slot.at, slot.at + math.min(slot.size, PREVIEW * width) - 1, width do
        words[#words + 1] = ("%.10g"):format(number_at(buffer, at, field.type))
    end
    return text .. " " .. table.concat(words, " ") .. (slot.size > PREVIEW * width and " ..." or "")
end

local function show(message, slots, buffer, start, stop, tree)
    local item, words = tree:add(lakit, buffer(start, stop - start)), { message.name }
    item:add(shown.signal, buffer(start, 1))
    item:add(shown.message, message.name):set_generated()
    item:add(shown.sender, message.sender):set_generated()
    for _, slot in ipairs(slots) do
        if slot.value then
            item:add_le(slot.field.shown, buffer(slot.at, slot.size))
            words[#words + 1] = ("%s=%.10g"):format(slot.field.name, slot.value)
        elseif slot.field.name == "json" and slot.size > 0 then
            local range = buffer(slot.at, slot.size)
            item:add(slot.field.shown, range, range:string(ENC_UTF_8)):set_text(array_text(buffer, slot))
        elseif slot.size > 0 then
            item:add(slot.field.shown, buffer(slot.at, slot.size)):set_text(array_text(buffer, slot))
        end
    end
    local summary = table.concat(words, " ")
    item:set_text("Learning Agents: " .. summary)
    return summary
end

-- Following a stream.

local function message_of(signal, sender)
    local found
    for _, message in ipairs(PROTOCOL.messages) do
        if message.signal == signal and message.sender == (sender or message.sender) then
            found = (not found or lakit.prefs.short_experience) and message or found
        end
    end
    return found or error(("the byte %d starts no message from the %s"):format(signal, sender or "peer"), 0)
end

local function json_slot(slots)
    for _, slot in ipairs(slots) do
        if slot.field.name == "json" then return slot end
    end
end

-- The same two ports can serve again later, as a new connection. The frames before it keep the old one.
local function begin_anew(connection, frame)
    local earlier = {}
    for key, value in pairs(connection) do earlier[key], connection[key] = value, nil end
    connection.since, connection.lost, connection.earlier = frame, {}, earlier
end

local function learn(connection, buffer, slot, source, frame)
    local text = slot.size > 0 and buffer:raw(slot.at, slot.size) or ""
    local read, config = pcall(read_json, (text:gsub("^\239\187\191", "")), 1, 0)
    if not read or type(config) ~= "table" then
        error("the config is not a JSON object" .. (read and "" or ": " .. config), 0)
    end
    if connection.config and entry_of(config, "Networks", 0) then begin_anew(connection, frame) end
    -- Each team adds its own networks and replay buffers to those of the connection.
    connection.config, connection.engine = connection.config or { Networks = {}, ReplayBuffers = {} }, source
    for list, known in pairs(connection.config) do
        for _, entry in ipairs(type(config[list]) == "table" and config[list] or {}) do
            if type(entry) == "table" and not entry_of(connection.config, list, entry.Id) then
                known[#known + 1] = entry
            end
        end
    end
end

-- Dissects the message at `start`. Returns its end and summary, or how many more bytes to ask TCP for.
local function next_message(connection, source, buffer, start, tree, pinfo)
    local sender = connection.engine and (connection.engine == source and "engine" or "trainer")
    local message = message_of(buffer(start, 1):uint(), sender)
    local slots, stop = walk(message, buffer, start, connection.config)
    if not slots then return nil, DESEGMENT_ONE_MORE_SEGMENT end
    if stop > buffer:len() then return nil, stop - buffer:len() end
    local summary = show(message, slots, buffer, start, stop, tree)
    local json = json_slot(slots)
    if json and not pinfo.visited then learn(connection, buffer, json, source, pinfo.number) end
    return stop, summary
end

local function report(pinfo, summaries)
    local words, index = {}, 1
    while summaries[index] do
        local count = 1
        while summaries[index + count] == summaries[index] do count = count + 1 end
        words[#words + 1] = summaries[index] .. (count > 1 and " x" .. count or "")
        index = index + count
    end
    if #words == 0 then return end
    pinfo.cols.protocol = "LearningAgents"
    pinfo.cols.info = table.concat(words, "; ") .. "; "
    pinfo.cols.info:fence() -- TCP can call again for the rest of the same packet
end

-- The engine sends the signal byte on its own, so that may be all there is to go by.
local function opens_with_config(buffer)
    local fine, opens = pcall(function()
        local message = message_of(buffer(0, 1):uint(), "engine")
        if message.name ~= "ConfigMessage" then return false end
        local json = json_slot(walk(message, buffer, 0, nil) or {})
        return not json or json.at >= buffer:len() or buffer:raw(json.at, 1) == "{"
    end)
    return fine and opens
end

-- Wireshark comes back to packets in any order, so what is learned is kept with its frame number.
-- tcp.stream would be a simpler key, but the first pass of `tshark -2` does not fill it in.

local connections, first_frames = {}, {}

function lakit.init()
    connections, first_frames = {}, {}
end

local function ends_of(pinfo)
    return tostring(pinfo.src) .. ":" .. pinfo.src_port, tostring(pinfo.dst) .. ":" .. pinfo.dst_port
end

local function connection_of(buffer, pinfo)
    local source, target = ends_of(pinfo)
    local key = source < target and source .. " " .. target or target .. " " .. source
    local latest = connections[key] or { since = 0, lost = {} }
    if not pinfo.visited and latest.lost[source] and opens_with_config(buffer) then
        begin_anew(latest, pinfo.number)
    end
    connections[key] = latest
    while latest.since > pinfo.number do latest = latest.earlier end
    return latest, source
end

local function dissect(buffer, pinfo, tree)
    local connection, source = connection_of(buffer, pinfo)
    local lost = connection.lost[source]
    if lost and pinfo.number > lost then
        tree:add(lakit, buffer()):set_text("Learning Agents: the stream lost its place in frame " .. lost)
        report(pinfo, { "Lost since frame " .. lost })
        return buffer:len()
    end
    local start, summaries = 0, {}
    while start < buffer:len() do
        local fine, stop, result = pcall(next_message, connection, source, buffer, start, tree, pinfo)
        if fine and stop then
            start, summaries[#summaries + 1] = stop, result
        elseif fine and pinfo.can_desegment > 0 and buffer:len() == buffer:reported_len() then
            pinfo.desegment_offset, pinfo.desegment_len = start, result
            break
        else
            local text = fine and "the message is cut short: capture whole packets, and let TCP reassemble"
                or ("%s (read as release %s)"):format(stop, PROTOCOL.release)
            tree:add(lakit, buffer(start)):add_proto_expert_info(problem, text)
            connection.lost[source] = lost or pinfo.number
            summaries[#summaries + 1] = "Problem: " .. text
            break
        end
    end
    report(pinfo, summaries)
    return buffer:len()
end

lakit.dissector = dissect

-- On another port, a connection is ours if its first bytes could open a config.
lakit:register_heuristic("tcp", function(buffer, pinfo, tree)
    local direction = table.concat({ ends_of(pinfo) }, " ")
    first_frames[direction] = first_frames[direction] or pinfo.number
    if first_frames[direction] ~= pinfo.number or not opens_with_config(buffer) then return false end
    pinfo.conversation = lakit
    dissect(buffer, pinfo, tree)
    return true
end)

DissectorTable.get("tcp.port"):add(PROTOCOL.port, lakit)
