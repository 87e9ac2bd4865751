package wire

// AppendLines appends stored headers as the lines of a NATS header block. As with AddToDelivery,
// the server acts on none of them. The serverVersion is nil for a block that no server will read.
func (h Headers) AppendLines(out []byte, serverVersion func() string) []byte {
	traced := false
	for name, value := range h.All() {
		if !starts(name, tracePrefix) {
			out = append(append(append(append(out, name...), ": "...), value...), "\r\n"...)
			traced = traced || is(name, headerTraceParent)
		}
	}
	if traced && serverVersion != nil && knowsTraceDisabled(serverVersion()) {
		out = append(out, headerTraceDest+": "+traceDisabled+"\r\n"...)
	}
	return out
}
