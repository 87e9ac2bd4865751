package client

import (
	"time"

	"github.com/holdfast/holdfast/internal/wire"
)

// Point is a place among a queue's messages. Set one field, or none for the oldest kept message.
type Point struct {
	// Now is just after the newest message.
	Now bool
	// Seq is a sequence number.
	Seq uint64
	// Time stands for the first message that was put then or later.
	Time time.Time
	// Ago is a Time so long before the present, by the cluster's clock.
	Ago time.Duration
}

func (p Point) encode() (wire.Point, error) {
	set := 0
	for _, isSet := range [...]bool{p.Now, p.Seq != 0, !p.Time.IsZero(), p.Ago != 0} {
		if isSet {
			set++
		}
	}
	if set > 1 {
		return wire.Point{}, wire.Errorf(wire.CodeBadRequest, "a Point has %d fields set, and may have only one", set)
	}
	return wire.Point(p), nil
}
