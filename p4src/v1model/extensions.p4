// What our hosts add to Linux Homa's wire format.

#ifndef HOMA_V1MODEL_EXTENSIONS_P4
#define HOMA_V1MODEL_EXTENSIONS_P4

// A DATA packet that has lost its payload. Linux drops a type that it does not know.
const bit<8> HOMA_TRIMMED = 0x90;

// Set by the sender: the packet may be trimmed, and its header then takes at least this level.
#define MAY_TRIM hdr.homa_data.extensions[23:23]
#define TRIM_LEVEL hdr.homa_data.extensions[18:16]
// Set by the sender: the receiver wants to know where a mark was made.
#define LOCATE_MARK hdr.homa_data.extensions[22:22]
// Set by the switch: the last hop was the first to mark.
#define MARKED_LAST hdr.homa_data.extensions[21:21]
// What that bit is worth in its 16-bit word, bytes 48 and 49.
const bit<16> MARKED_LAST_IN_WORD = 0x0020;
// Set by the sender, in any packet: it has chosen the path by the source port, so the packet must not be sprayed.
#define HAS_PATH hdr.homa.unused_ack[22:22]
// Set by the switch, in TCP's window field: how many bytes it cut off.
#define TRIMMED_BYTES hdr.homa.window

#endif
