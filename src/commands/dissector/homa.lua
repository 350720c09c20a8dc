-- Homa for Wireshark and tshark, from Homa Fabric (Apache-2.0).
--
-- Save it as homa.lua in the folder that Help > About > Folders calls "Personal Lua Plugins", or load it once:
--
--     tshark -X lua_script:homa.lua -r capture.pcap -Y 'homa.message_length > 100000'
--
-- It reads Homa as IP protocol 146, disguised as TCP, and over UDP, and the older layouts of IP protocol 253.
-- Fields have the names that `homafab decode --format json` gives them.

local homa = Proto("homa", "Homa")

local DATA, GRANT, RESEND, CUTOFFS, ACK, START_MSG = 0x10, 0x11, 0x12, 0x15, 0x18, 0x19
local TRIMMED, PATHS, SESSION = 0x90, 0x91, 0x92
local TYPES = {
    [DATA] = "DATA", [GRANT] = "GRANT", [RESEND] = "RESEND", [0x13] = "RPC_UNKNOWN", [0x14] = "BUSY",
    [CUTOFFS] = "CUTOFFS", [0x16] = "FREEZE", [0x17] = "NEED_ACK", [ACK] = "ACK", [START_MSG] = "START_MSG",
    [TRIMMED] = "TRIMMED", [PATHS] = "PATHS", [SESSION] = "SESSION",
}
local STEPS = { "challenge", "proof", "hello", "welcome", "refused", "no_session" }
local STATUSES = {
    [0] = "OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
    "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED",
    "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
}

local COMMON_HEADER, TRAILER, MAX_ACKS, MAX_PATHS = 28, 28, 5, 16
local ALL_ONES = 0xFFFFFFFF
local USUAL_MTU, MAX_MTU, LEAST_SEGMENT, MAX_PACKETS = 1500, 9216, 500, 1024

-- Where the layouts differ. `segment` is where a DATA packet's offset lies; `ack` and `payload` count from there.
local TODAY = { type = 11, version = 46, segment = 52, ack = -16, ack_bytes = 10, payload = 4 }
local LINUX_6_1 = { name = "6.1", type = 11, version = 48, segment = 52, ack = -16, ack_bytes = 12, payload = 4 }
local LINUX_2_0 = { name = "2.0", type = 13, version = 36, segment = 40, ack = 8, ack_bytes = 12, payload = 20 }

local f = {}
local function field(kind, name, title, ...)
    f[name] = ProtoField[kind]("homa." .. name, title, ...)
end
field("string", "encapsulation", "Encapsulation")
field("string", "layout", "Layout of an older Linux module")
field("uint8", "level", "Priority level, from the IP header")
field("uint16", "src_port", "Source port")
field("uint16", "dst_port", "Destination port")
field("uint8", "type", "Type", base.HEX, TYPES)
field("uint64", "sender_id", "Sender's id")
field("uint64", "rpc_id", "RPC, by the client's id")
field("bool", "from_client", "From the client")
field("bool", "understands_paths", "Understands paths", 8, nil, 0x80)
field("uint8", "path", "Path")
field("bool", "sealed", "Encrypted", 8, nil, 0x20)
field("uint32", "message_length", "Message length")
field("uint32", "incoming", "Incoming")
field("uint32", "offset", "Offset")
field("uint32", "payload_bytes", "Payload length")
field("bytes", "payload", "Payload")
field("uint64", "ack.client_id", "Acknowledged RPC")
field("uint16", "ack.server_port", "Its server's port")
field("uint16", "cutoff_version", "Cutoff version")
field("bool", "retransmit", "Retransmission")
field("uint8", "trim_level", "May be trimmed, to level", base.DEC, nil, 0x07)
field("bool", "locate_mark", "Asks who marked", 8, nil, 0x40)
field("bool", "marked_last", "Marked at the last hop", 8, nil, 0x20)
field("bool", "fans_out", "Sender is fanning out", 8, nil, 0x10)
field("uint16", "response_limit", "Limit on the response's unscheduled bytes")
field("uint8", "status", "Status", base.DEC, STATUSES, 0x1F)
field("uint64", "timeout_us", "Timeout in microseconds")
field("uint16", "trimmed_bytes", "Payload that was trimmed")
field("uint32", "length", "Length to resend", base.DEC, { [ALL_ONES] = "all that was sent" })
field("uint8", "priority", "Level to send at")
field("uint32", "cutoffs", "Cutoff")
field("uint16", "version", "Version of these cutoffs")
field("uint8", "paths", "Path that was on time")
field("uint8", "step", "Step", base.DEC, STEPS)
field("uint32", "session", "Session")
field("uint64", "counter", "Counter")
field("bytes", "tag", "AES-GCM tag")
homa.fields = f

local malformed = ProtoExpert.new("homa.malformed", "Malformed", expert.group.MALFORMED, expert.severity.ERROR)
local function note(name, text)
    return ProtoExpert.new("homa." .. name, text, expert.group.UNDECODED, expert.severity.NOTE)
end
local cut = note("cut", "The capture kept only part of the header")
local cut_batch = note("cut_batch", "A super-packet, cut before its second packet")
homa.experts = { malformed, cut, cut_batch }

local ipv4_dscp, ipv6_dscp = Field.new("ip.dsfield.dscp"), Field.new("ipv6.tclass.dscp")

-- The level in the innermost IP header so far.
local function level_of(pinfo)
    local found = { (tostring(pinfo.net_src):find(":") and ipv6_dscp or ipv4_dscp)() }
    return #found > 0 and math.floor(found[#found].value / 8) or nil
end

-- One packet: `length` bytes from `start` in `tvb`, which may hold fewer. Places count from the packet's start.
local View = {}
View.__index = View

local function view(tvb, start, length)
    local kept = math.max(0, math.min(length, tvb:len() - start))
    return setmetatable({ tvb = tvb, start = start, length = length, kept = kept, needed = 0 }, View)
end

-- The bytes of a field, or nil if they are not there. It notes how long the header has to be.
function View:range(at, size)
    self.needed = math.max(self.needed, at + size)
    return at + size <= self.kept and self.tvb(self.start + at, size) or nil
end

function View:uint(at, size)
    local range = self:range(at, size)
    return range and range:uint()
end

-- Adds a field if it is there, and returns its value if that is of up to four bytes.
function View:add(name, at, size)
    local range = self:range(at, size)
    if range then
        self.tree:add(f[name], range)
        return size <= 4 and range:uint() or nil
    end
end

function View:derive(name, value)
    if value ~= nil then
        self.tree:add(f[name], value):set_generated()
    end
end

local function has(flags, mask)
    return flags ~= nil and bit.band(flags, mask) ~= 0
end

local function shown(number)
    return number and string.format("%.0f", number) or "?"
end

-- The first 20 bytes overlay a TCP header, with SYN and RST as the flags and 0xB97D as the urgent pointer.
local function has_marks(tvb, at)
    return at + 20 <= tvb:len() and tvb(at + 13, 1):uint() == 0x06 and tvb(at + 18, 2):uint() == 0xB97D
end

local function is_in_udp(tvb, at)
    return has_marks(tvb, at) and (tvb(at + 12, 1):uint() == 0xE0 or tvb(at + 12, 1):uint() == 0x50)
end

-- Some builds for mainline Linux leave unused bytes unset. They lack the urgent pointer, and have no extensions.
local function may_have_extensions(p, layout)
    return layout == TODAY and p.kept >= 20 and p:uint(18, 2) == 0xB97D
end

local function add_ack(p, at, layout)
    p:add("ack.client_id", at, 8)
    p:add("ack.server_port", at + layout.ack_bytes - 2, 2)
end

local function add_extensions(p, kind)
    local flags, limit = p:uint(49, 1), p:uint(50, 2)
    if has(flags, 0x80) then p:add("trim_level", 49, 1) end
    if has(flags, 0x40) then p:add("locate_mark", 49, 1) end
    if has(flags, 0x20) then p:add("marked_last", 49, 1) end
    if has(flags, 0x10) then p:add("fans_out", 49, 1) end
    if limit and limit ~= 0 then p:add("response_limit", 50, 2) end
    if kind == DATA and has(p:uint(10, 1), 0x80) then
        p:add("status", 10, 1)
        -- A small float: the low 11 bits, shifted left by the top 5.
        local timeout = p:uint(14, 2)
        if timeout and timeout ~= 0 then
            p.tree:add(f.timeout_us, p:range(14, 2), UInt64(timeout % 2048):lshift(math.floor(timeout / 2048)))
        end
    end
end

-- Where a DATA packet's payload lies in its message. All ones stands for what TCP calls the sequence number.
local function offset_of(p, layout)
    local at = layout ~= LINUX_2_0 and p:uint(layout.segment, 4) == ALL_ONES and 4 or layout.segment
    return p:uint(at, 4), at
end

-- `segment` is one of a batch that share this header: where it starts, its payload's length and maybe its offset.
local function add_data(p, kind, layout, segment)
    local length = p:add("message_length", 28, 4)
    p:add("incoming", 32, 4)
    local at = segment and segment.at or layout.segment
    local ack_at = (layout == LINUX_2_0 and at or layout.segment) + layout.ack
    local ack = p:range(ack_at, 8)
    if ack and ack:uint64() ~= UInt64(0) then add_ack(p, ack_at, layout) end
    p:add("cutoff_version", layout.version, 2)
    local is_again = (p:add("retransmit", layout.version + 2, 1) or 0) ~= 0
    if may_have_extensions(p, layout) then add_extensions(p, kind) end

    local offset = segment and segment.offset
    if offset then
        p:derive("offset", offset)
    else
        offset = p:add("offset", segment and at or select(2, offset_of(p, layout)), 4)
        p:range(at, layout.payload)
    end

    local bytes
    if kind == TRIMMED then
        bytes = p:add("trimmed_bytes", 14, 2)
    elseif p.needed <= p.kept then
        local payload_at = at + layout.payload
        bytes = segment and segment.bytes or math.max(0, p.length - p.trailer - payload_at)
        local rest = math.max(0, length - offset)
        if p.may_be_batch and p.kept < p.length and (p.length > MAX_MTU or bytes > rest) then
            p.tree:add_proto_expert_info(cut_batch)
            bytes = math.min(bytes, rest)
        end
        p:derive("payload_bytes", bytes)
        local kept = math.min(bytes, p.kept - payload_at)
        if kept > 0 then p.tree:add(f.payload, p:range(payload_at, kept)) end
    end
    local again = is_again and ", retransmit" or ""
    return string.format(" %s+%s of %s%s", shown(offset), shown(bytes), shown(length), again)
end

-- Each adds what follows the common header, and returns it in a few words.
local bodies = { [DATA] = add_data, [TRIMMED] = add_data }

bodies[GRANT] = function(p)
    return string.format(" to %s at level %s", shown(p:add("offset", 28, 4)), shown(p:add("priority", 32, 1)))
end

bodies[RESEND] = function(p)
    local offset, length = p:add("offset", 28, 4), p:add("length", 32, 4)
    -- The build that is offered to mainline Linux has no priorities, and ends here.
    if p.length - p.trailer ~= 36 then p:add("priority", 36, 1) end
    return string.format(" %s+%s", shown(offset), length == ALL_ONES and "all" or shown(length))
end

bodies[CUTOFFS] = function(p)
    for level = 0, 7 do
        local range = p:range(28 + 4 * level, 4)
        if range then p.tree:add(f.cutoffs, range):append_text(" (level " .. level .. ")") end
    end
    return ", version " .. shown(p:add("version", 60, 2))
end

bodies[ACK] = function(p, _, layout)
    local count = p:uint(28, 2) or 0
    if count > MAX_ACKS then
        p.tree:add_proto_expert_info(malformed, "An ACK has room for 5 entries")
        return ""
    end
    for slot = 0, count - 1 do add_ack(p, 30 + slot * layout.ack_bytes, layout) end
    p:range(30, MAX_ACKS * layout.ack_bytes)
    return count > 0 and ", and " .. count .. " more" or ""
end

bodies[START_MSG] = function(p)
    return " of " .. shown(p:add("message_length", 28, 4))
end

bodies[PATHS] = function(p)
    for slot = 1, math.min(p:uint(28, 1) or 0, MAX_PATHS) do p:add("paths", 28 + slot, 1) end
    p:range(29, MAX_PATHS)
    return ""
end

bodies[SESSION] = function(p)
    local step = p:add("step", 28, 1)
    if step and not STEPS[step] then p.tree:add_proto_expert_info(malformed, "Unknown session step") end
    return " " .. (STEPS[step] or "?")
end

local function add_ports(p, pinfo, frame)
    if frame.encapsulation == "udp" then
        -- UDP's ports count, and not the header's, which a NAT does not translate.
        p:derive("src_port", pinfo.src_port)
        p:derive("dst_port", pinfo.dst_port)
        return
    end
    local src, dst = p:uint(0, 2), p:uint(2, 2)
    if not dst then return end
    local flags = may_have_extensions(p, frame.layout) and p:uint(8, 1) or nil
    -- A packet for path n has the source port XOR n on the wire.
    local path = has(flags, 0x40) and p:uint(9, 1) or nil
    src = bit.bxor(src, path or 0)
    p.tree:add(f.src_port, p:range(0, 2), src)
    p:add("dst_port", 2, 2)
    if has(flags, 0x80) then p:add("understands_paths", 8, 1) end
    if path then p:add("path", 9, 1) end
    pinfo.src_port, pinfo.dst_port = src, dst
end

local function add_id(p, kind)
    local range = p:range(20, 8)
    if not range then return "?" end
    p:add("sender_id", 20, 8)
    -- A server's id is one more than its client's. A SESSION packet has a token there.
    if kind ~= SESSION then
        local odd = p:uint(27, 1) % 2
        p:derive("rpc_id", range:uint64() - odd)
        p:derive("from_client", odd == 0)
    end
    return tostring(range:uint64())
end

-- Adds one packet to the tree, and returns it in a few words.
local function add_packet(p, pinfo, tree, frame)
    local layout = frame.layout
    p.tree = p.kept > 0 and tree:add(homa, p.tvb(p.start, p.kept)) or tree:add(homa)
    p:derive("encapsulation", frame.encapsulation)
    p:derive("layout", layout.name)
    p:derive("level", frame.level)
    add_ports(p, pinfo, frame)
    local kind = p:add("type", layout.type, 1)
    local id = add_id(p, kind)

    local is_sealed = frame.encapsulation == "udp" and has(p:uint(8, 1), 0x20)
    if is_sealed then p:add("sealed", 8, 1) end
    -- A switch that trims a packet cuts its trailer off too.
    p.trailer = is_sealed and kind ~= TRIMMED and TRAILER or 0

    local summary = (TYPES[kind] or "Unreadable") .. (bodies[kind] and bodies[kind](p, kind, layout, p.segment) or "")
    if kind and not TYPES[kind] then
        p.tree:add_proto_expert_info(malformed, "Unknown packet type")
    elseif p.needed > p.length then
        p.tree:add_proto_expert_info(malformed, "The packet ends inside its header")
    elseif p.needed > p.kept then
        p.tree:add_proto_expert_info(cut)
    elseif p.trailer > 0 and p.length >= COMMON_HEADER + TRAILER then
        local at = p.length - TRAILER
        p:add("session", at, 4)
        p:add("counter", at + 4, 8)
        p:add("tag", at + 12, 16)
    end
    summary = "id " .. id .. " " .. summary
    p.tree:append_text(", " .. summary)
    return summary
end

-- A capture on a host sees what it sends before GSO splits it, and what it receives after GRO joins it. No capture
-- records the size of the segments, so each `split_` function finds where the packets of a super-packet lie.

local function whole(tvb)
    return view(tvb, 0, tvb:reported_len())
end

local function segment_of(tvb, segment)
    local p = whole(tvb)
    p.segment = segment
    return p
end

-- Linux: 52 bytes of header, and then for each segment its offset and s bytes. Only the last may have fewer.
local function split_batch(tvb, pinfo, layout)
    local p = whole(tvb)
    local ip_header = tostring(pinfo.net_src):find(":") and 40 or 20
    local first = offset_of(p, layout)
    if not first or p:uint(11, 1) ~= DATA or p:uint(12, 1) ~= 0xD0 or ip_header + p.length <= USUAL_MTU then
        return { whole(tvb) }
    end
    local bytes = tvb:raw(0, p.kept)
    local function fits(size)
        for at = 52 + 4 + size, p.kept - 4, 4 + size do
            local a, b, c, d = bytes:byte(at + 1, at + 4)
            local offset = (first + (at - 52) / (4 + size) * size) % 2 ^ 32
            if ((a * 256 + b) * 256 + c) * 256 + d ~= offset then return false end
        end
        local last_has_payload = (p.length - 53) % (4 + size) >= 4
        return last_has_payload
    end
    for size = LEAST_SEGMENT, math.min(MAX_MTU - 1, p.kept - 60) do
        if fits(size) then
            local packets = {}
            for at = 52, math.min(p.length, 52 + MAX_PACKETS * (4 + size)) - 1, 4 + size do
                local offset = (first + #packets * size) % 2 ^ 32
                local payload = math.min(size, p.length - at - 4)
                packets[#packets + 1] = segment_of(tvb, { at = at, offset = offset, bytes = payload })
            end
            return packets
        end
    end
    p = whole(tvb)
    p.may_be_batch = true
    return { p }
end

-- Linux 2.0: each segment has its length in its own header.
local function split_2_0(tvb)
    local p = whole(tvb)
    if p:uint(LINUX_2_0.type, 1) ~= DATA then return { whole(tvb) } end
    local packets, at = {}, LINUX_2_0.segment
    repeat
        local rest = math.max(0, p.length - at - LINUX_2_0.payload)
        local bytes = math.min(rest, p:uint(at + 4, 4) or rest)
        packets[#packets + 1] = segment_of(tvb, { at = at, bytes = bytes })
        at = at + LINUX_2_0.payload + bytes
    until at >= p.length
    return packets
end

-- UDP: whole packets end to end, all to one port, and all but the last of one length.
local function split_datagram(tvb)
    local p = whole(tvb)
    local bytes = tvb:raw(0, p.kept)
    local function fits(size)
        for at = size, p.kept - 20, size do
            if not is_in_udp(tvb, at) or tvb(at + 2, 2):uint() ~= tvb(2, 2):uint() then return false end
        end
        return (p.length - 1) % size + 1 >= COMMON_HEADER
    end
    -- Lua counts from 1, so the urgent pointer of a packet that starts at n is found at n + 19.
    local found = bytes:find("\185\125", COMMON_HEADER + 19, true)
    while found and found - 19 <= MAX_MTU do
        local size = found - 19
        if fits(size) then
            local packets = {}
            for at = 0, math.min(p.length, MAX_PACKETS * size) - 1, size do
                packets[#packets + 1] = view(tvb, at, math.min(size, p.length - at))
            end
            return packets
        end
        found = bytes:find("\185\125", found + 1, true)
    end
    p.may_be_batch = true
    return { p }
end

local function dissect(tvb, pinfo, tree, packets, encapsulation, layout)
    if pinfo.in_error_pkt then
        -- ICMP quotes a packet that was sent earlier. With fields, a filter would find that packet twice.
        local kind = whole(tvb):uint(layout.type, 1)
        tree:add(tvb(), "Homa " .. (TYPES[kind] or "packet") .. ", quoted")
        return tvb:len()
    end
    local frame = { encapsulation = encapsulation, layout = layout, level = level_of(pinfo) }
    local first
    for _, p in ipairs(packets) do
        local summary = add_packet(p, pinfo, tree, frame)
        first = first or summary
    end
    local more = #packets > 1 and ", and " .. (#packets - 1) .. " more packets" or ""
    pinfo.cols.protocol = "Homa"
    pinfo.cols.info = string.format("%d > %d %s%s", pinfo.src_port, pinfo.dst_port, first, more)
    return tvb:len()
end

function homa.dissector(tvb, pinfo, tree)
    return dissect(tvb, pinfo, tree, split_batch(tvb, pinfo, TODAY), "ip", TODAY)
end

local protocols = DissectorTable.get("ip.proto")
protocols:add(146, homa)

local over_udp = Proto("homa_udp", "Homa over UDP")
function over_udp.dissector(tvb, pinfo, tree)
    return is_in_udp(tvb, 0) and dissect(tvb, pinfo, tree, split_datagram(tvb), "udp", TODAY) or 0
end
over_udp:register_heuristic("udp", function(tvb, pinfo, tree)
    if not is_in_udp(tvb, 0) then return false end
    dissect(tvb, pinfo, tree, split_datagram(tvb), "udp", TODAY)
    return true
end)
-- A protocol that owns one of the ports is asked first. "Decode As" overrides it.
DissectorTable.get("udp.port"):add_for_decode_as(over_udp)

-- RFC 3692 leaves protocol 253 to any experiment, so a packet must look like Homa's too.
local older = Proto("homa_253", "Homa of older Linux modules")
function older.dissector(tvb, pinfo, tree)
    local function has_type(layout)
        local kind = whole(tvb):uint(layout.type, 1)
        return kind and DATA <= kind and kind <= ACK
    end
    if has_marks(tvb, 0) and has_type(LINUX_6_1) then
        return dissect(tvb, pinfo, tree, split_batch(tvb, pinfo, LINUX_6_1), "ip", LINUX_6_1)
    elseif has_type(LINUX_2_0) and tvb:reported_len() >= COMMON_HEADER then
        return dissect(tvb, pinfo, tree, split_2_0(tvb), "ip", LINUX_2_0)
    end
    return 0
end
protocols:add(253, older)

-- TCP's dissector would take the Homa header for broken options, and the packet for a reset. So this one stands in
-- front of it, and hands on all that is not Homa.
local tcp = protocols:get_dissector(6)
local disguise = Proto("tcp_disguise", "TCP, or Homa disguised as TCP")
function disguise.dissector(tvb, pinfo, tree)
    if has_marks(tvb, 0) then
        return dissect(tvb, pinfo, tree, { whole(tvb) }, "tcp", TODAY)
    end
    return tcp:call(tvb, pinfo, tree)
end
protocols:add(6, disguise)

homa.prefs.tcp_disguise = Pref.bool("Look for Homa in TCP", true, "Read TCP packets with Homa's marks as Homa")
function homa.prefs_changed()
    protocols:add(6, homa.prefs.tcp_disguise and disguise or tcp)
end
