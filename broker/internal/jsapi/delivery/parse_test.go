package delivery

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

var pulls = map[string]pullRequest{
	"":                                {Batch: 1},
	" 7\n":                            {Batch: 7},
	"-3":                              {Batch: 1},
	"+NXT":                            {Batch: 1},
	`{"batch":0,"max_bytes":-1}`:      {Batch: 1},
	`{"batch":2,"no_wait":true}`:      {Batch: 2, NoWait: true},
	`{"expires":2,"group":null}`:      {Batch: 1, Expires: 2},
	`{"expires":9000000000000000000}`: {Batch: 1, Expires: maxExpires},
	`{"expires":1000000000,"idle_heartbeat":1}`: {Batch: 1, Expires: time.Second, Heartbeat: minHeartbeat},
}

var refusedPulls = map[string]string{
	"some":                              "a number or JSON",
	`{"batch":"1"}`:                     "invalid JSON",
	`{"expires":3,"idle_heartbeat":2}`:  "heartbeat value too large",
	`{"min_pending":1}`:                 "Overflow",
	`{"id":"x"}`:                        "Pinned",
	`{"group":"g"}`:                     "priority groups",
	`{"priority":1}`:                    "priority groups",
	strings.Repeat("1", maxPullBytes+1): "at most",
}

func TestPullsAreReadOrRefused(t *testing.T) {
	for body, want := range pulls {
		got, refused := parsePull([]byte(body))
		require.Empty(t, refused, body)
		require.Equal(t, want, got, body)
	}
	for body, why := range refusedPulls {
		_, refused := parsePull([]byte(body))
		require.Contains(t, refused, why)
	}
}

func FuzzPull(f *testing.F) {
	for body := range pulls {
		f.Add([]byte(body))
	}
	for body := range refusedPulls {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		r, refused := parsePull(body)
		if refused != "" {
			require.Regexp(t, `^400 [ -~]+$`, string(refused), "it goes in a header")
			return
		}
		require.Positive(t, r.Batch)
		require.GreaterOrEqual(t, r.MaxBytes, 0)
		require.LessOrEqual(t, r.Expires, maxExpires)
		require.True(t, r.Heartbeat == 0 || r.Heartbeat >= minHeartbeat && r.Expires > 0)
	})
}

var acks = map[string]queue.Confirm{
	"":                 {Action: queue.ActionAck},
	"+ACK":             {Action: queue.ActionAck},
	"+OK":              {Action: queue.ActionAck},
	`+NXT {"batch":2}`: {Action: queue.ActionAck},
	"+WPI":             {Action: queue.ActionProgress},
	"+TERM":            {Action: queue.ActionTerm},
	"+TERM bad\xff":    {Action: queue.ActionTerm, Reason: "bad"},
	"-NAK":             {Action: queue.ActionNak},
	"-NAK 2s":          {Action: queue.ActionNak, Delay: 2 * time.Second},
	"-NAK -2s":         {Action: queue.ActionNak},
	`-NAK {"delay":5,"reason":"why","uncounted":true}`: {Action: queue.ActionNak, Delay: 5, Reason: "why", Uncounted: true},
}

func TestAcksAreReadOrDoNothing(t *testing.T) {
	for body, want := range acks {
		got, ok := parseAck([]byte(body))
		require.True(t, ok, body)
		require.Equal(t, want, got.Confirm, body)
	}
	for _, body := range []string{" ", "ack", "+AC", "+ACK!", "+WPI 1", "+TER", "-NAK soon", `-NAK {"delay":"1s"}`} {
		_, ok := parseAck([]byte(body))
		require.False(t, ok, body)
	}
	for _, rest := range []string{"", "s.c", "s.c.1.2.3.4", "s.c.1.2.3.4.5.6", "s.c.1.0.3.4.5", "s.c.1.-2.3.4.5", "s.c.4294967296.2.3.4.5"} {
		_, ok := parseAckSubject(rest)
		require.False(t, ok, rest)
	}
}

func FuzzAck(f *testing.F) {
	for body := range acks {
		f.Add("s.c.1.2.3.1700000000000000000.0", []byte(body))
	}
	f.Fuzz(func(t *testing.T, rest string, body []byte) {
		if s, ok := parseAckSubject(rest); ok {
			l := label{position{s.Number, s.seq}, s.Count, s.Stamp, 0}
			again, ok := parseAckSubject(string(l.appendTo([]byte(s.stream + "." + s.consumer + "."))))
			require.True(t, ok)
			require.Equal(t, s, again)
		}
		if a, ok := parseAck(body); ok {
			require.NotZero(t, a.Action)
			require.True(t, a.Delay >= 0 && len(a.Reason) <= wire.MaxReason && utf8.ValidString(a.Reason))
			require.True(t, a.Action != queue.ActionAck || len(body) == 0 || body[0] == '+', "only an ack confirms")
		}
	})
}
