package wire

import "strings"

// maxDestination keeps the line that starts a delivery, which also holds the delivery's own reply
// subject, below the length at which NATS cuts a connection.
const maxDestination = 1 << 10

// MayReach reports whether a client may have a node send to a subject, provided that no queue
// captures it. The node may publish where its clients may not, so a subject that Holdfast, NATS or
// a JetStream would act on could loop, or put or delete on another's behalf.
func (p Prefix) MayReach(subject string) bool {
	switch first, _, _ := strings.Cut(subject, "."); first {
	case "$JS", "$JSC", "$NRG", "$SYS", "$KV", "$O":
		return false
	}
	_, ours := p.Cut(subject)
	return !ours && len(subject) <= maxDestination
}
