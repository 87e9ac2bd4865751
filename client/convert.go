package client

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/wire"
)

// given returns a pointer to value, or nil for zero.
func given[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

// valueOf returns what pointer points to, or zero for nil.
func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

// offAsZero gives a setting whose "none" is negative here and zero on the wire.
func offAsZero[T ~int | ~int64](value T) *T {
	if value < 0 {
		return new(T)
	}
	return given(value)
}

// offAsNegative undoes offAsZero.
func offAsNegative[T ~int | ~int64](pointer *T) T {
	if pointer != nil && *pointer == 0 {
		return -1
	}
	return valueOf(pointer)
}

func convertDurations[To, From ~int64](list []From) []To {
	converted := make([]To, len(list))
	for i, d := range list {
		converted[i] = To(d)
	}
	return converted
}

func (p Policy) encode() wire.Policy {
	encoded := wire.Policy{
		AckWait: given(wire.Duration(p.AckWait)), MaxUnconfirmed: given(p.MaxUnconfirmed), MaxDeliveries: offAsZero(p.MaxDeliveries),
		Rate: given(queueconf.Rate{Count: int64(p.Rate.Count), Period: p.Rate.Per}), OnDead: given(queueconf.OnDead(p.OnDead)),
	}
	if p.Rate.Count < 0 {
		encoded.Rate = new(queueconf.Rate)
	}
	if p.Backoff != nil {
		encoded.Backoff = new(convertDurations[wire.Duration](p.Backoff))
	}
	return encoded
}

func policyOf(encoded wire.Policy) Policy {
	p := Policy{
		AckWait:        time.Duration(valueOf(encoded.AckWait)),
		MaxUnconfirmed: valueOf(encoded.MaxUnconfirmed), MaxDeliveries: offAsNegative(encoded.MaxDeliveries),
		OnDead: OnDead(valueOf(encoded.OnDead)),
	}
	if rate := encoded.Rate; rate != nil {
		p.Rate = Rate{Count: int(offAsNegative(&rate.Count)), Per: rate.Period}
	}
	if encoded.Backoff != nil {
		p.Backoff = convertDurations[time.Duration](*encoded.Backoff)
	}
	return p
}

func (s Settings) encode() (encoded wire.Settings) {
	if len(s.Subjects) > 0 {
		// The cluster sorts them too, so another order is no change.
		encoded.Subjects = new(slices.Sorted(slices.Values(s.Subjects)))
	}
	encoded.DedupWindow = offAsZero(wire.Duration(s.DedupWindow))
	encoded.MaxAge = given(wire.Duration(s.MaxAge))
	encoded.MaxMessages = given(s.MaxMessages)
	encoded.MaxBytes = given(s.MaxBytes)
	encoded.WhenFull = given(queueconf.WhenFull(s.WhenFull))
	encoded.Retain = given(queueconf.Retention(s.Retain))
	encoded.MaxPerSubject = given(s.MaxPerSubject)
	encoded.KeepUnmatched = given(s.KeepUnmatched)
	encoded.Policy = s.Policy.encode()
	return encoded
}

func settingsOf(encoded wire.Settings) Settings {
	s := Settings{
		Subjects: append([]string(nil), valueOf(encoded.Subjects)...), DedupWindow: time.Duration(offAsNegative(encoded.DedupWindow)),
		MaxAge: time.Duration(valueOf(encoded.MaxAge)), MaxMessages: valueOf(encoded.MaxMessages), MaxBytes: valueOf(encoded.MaxBytes),
		Retain: time.Duration(valueOf(encoded.Retain)), MaxPerSubject: valueOf(encoded.MaxPerSubject), KeepUnmatched: valueOf(encoded.KeepUnmatched),
		Policy: policyOf(encoded.Policy),
	}
	if whenFull := valueOf(encoded.WhenFull); whenFull != queueconf.DropConfirmed {
		s.WhenFull = WhenFull(whenFull)
	}
	// A queue has nothing to override, so its "none" is plain zero.
	s.MaxDeliveries, s.Rate.Count = max(s.MaxDeliveries, 0), max(s.Rate.Count, 0)
	if s.OnDead == ReleaseKey {
		s.OnDead = ""
	}
	if len(s.Backoff) == 0 {
		s.Backoff = nil
	}
	return s
}

func infoOf(encoded wire.QueueInfo) QueueInfo {
	info := QueueInfo{
		Name: encoded.Name, Partition: int(encoded.Partition), Primary: encoded.Primary,
		Messages: encoded.Messages, Bytes: encoded.Bytes, LastSeq: encoded.LastSeq, Settings: settingsOf(encoded.Settings),
		Retained: encoded.Retained, FirstSeq: encoded.FirstSeq,
	}
	for _, g := range encoded.Groups {
		info.Groups = append(info.Groups, GroupInfo{
			Group: Group{Name: g.Name, Filters: append([]string(nil), g.Filters...), Policy: policyOf(g.Policy)},
			Ready: g.Ready, Delayed: g.Delayed, InFlight: g.InFlight, Blocked: g.Blocked, Dead: g.Dead,
			OldestAge: time.Duration(g.OldestAge), Paused: g.Paused,
		})
	}
	return info
}
