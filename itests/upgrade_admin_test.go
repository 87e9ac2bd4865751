//go:build upgrade

package itests

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/itests/internal/procs"
)

// adminStep is one command, which is run with --json.
type adminStep struct {
	line, input string
	// shows is in its output or, if it fails, in its error.
	shows string
	fails bool
}

// adminScript does every admin operation on a queue. Between its parts the queue gets
// another primary, which must have applied the records of the part before alike.
var adminScript = [][]adminStep{{
	{line: "queue create script --groups a,b --subjects script.> --max-age 7d --max-bytes 1GB --backoff 1ms,1m --dedup-window 1h", shows: `"max_age":"168h`},
	{line: "queue create script --groups a,b --subjects script.> --max-age 7d --max-bytes 1GB --backoff 1ms,1m --dedup-window 1h"},
	{line: "queue create script", fails: true, shows: "queue_exists"},
	{line: "queue create other --subjects script.x", fails: true, shows: "subject_overlap"},
	{line: "put script first --id one --key k -H Trace:t", shows: `"seq":1`},
	{line: "put script --key k", input: "second\nthird\n", shows: `"last_seq":3`},
	{line: "put script late --delay 1h", shows: `"seq":4`},
	{line: "queue update script --max-messages 5 --ack-wait 1m --max-age 0", shows: `"max_messages":5`},
	{line: "group add script now --from now --max-deliveries 3", shows: `"name":"now"`},
	{line: "group add script all --max-unconfirmed 7", shows: `"name":"all"`},
	{line: "group update script b --max-deliveries 1", shows: `"max_deliveries":1`},
	{line: "group pause script now", shows: `"paused":true`},
}, {
	{line: "queue info script", shows: `"messages":4`},
	{line: "queue list", shows: `"name":"script"`},
	{line: "put script again --id one", shows: `"duplicate":true`},
	{line: "put script fifth --key k", shows: `"seq":5`},
	{line: "put script sixth", fails: true, shows: "queue_full"},
	{line: "peek script", shows: `"Trace":["t"]`},
	{line: "get script --group now --wait 0"},
	{line: "group resume script now"},
	{line: "get script --group now --count 1 --wait 1m", shows: "fifth"},
	{line: "get script --group a --count 1 --wait 1m", shows: "first"},
	{line: "work script --group b --count 4 --wait 1m -- false", shows: `"confirmed":false`},
	{line: "group update script all --reset --ack-wait 5m", shows: `"ack_wait":"5m`},
}, {
	{line: "group list script", shows: `"dead":4`},
	{line: "peek script --group a --from 2 --count 2", shows: "third"},
	{line: "dead list script --group b", shows: `"deliveries":1,"reason":`},
	{line: "dead retry script 2 --group b", shows: `"count":1`},
	{line: "dead discard script 1 5 --group b --yes", shows: `"count":2`},
	{line: "dead list script --group none", fails: true, shows: "no_group"},
	{line: "group remove script all --yes"},
}, {
	{line: "dead list script --group b", shows: "third"},
	{line: "get script --group b --count 1 --wait 1m", shows: "second"},
	{line: "dead retry script --all --group b", shows: `"count":1`},
	{line: "queue info script", shows: `"messages":4`},
	{line: "queue purge script --yes", shows: `"count":4`},
	{line: "put script after", shows: `"seq":6`},
}, {
	{line: "peek script", shows: "after"},
	{line: "queue delete script --yes"},
	{line: "queue info script", fails: true, shows: "no_queue"},
}}

// transcript holds what each step printed, as lines of JSON.
type transcript [][]any

// runScript runs adminScript, with the primaries on each of the given nodes in turn.
func (m *mixed) runScript(sh shell, primaries ...*procs.Node) (printed transcript) {
	m.t.Helper()
	for i, part := range adminScript {
		m.lead(sh, primaries[i%len(primaries)])
		for _, step := range part {
			var lines []any
			if step.fails {
				require.Contains(m.t, sh.fails(1, step.line), step.shows, step.line)
			} else {
				output := sh.typing(step.input).run("--json " + step.line)
				require.Contains(m.t, output, step.shows, step.line)
				lines = m.decodeLines(output)
			}
			printed = append(printed, lines)
		}
	}
	return printed
}

func (m *mixed) decodeLines(output string) (lines []any) {
	for text := range strings.Lines(output) {
		var line any
		require.NoError(m.t, json.Unmarshal([]byte(text), &line), text)
		if list, ok := line.(map[string]any); ok && list["queues"] != nil {
			// The other queues are under load.
			line = slices.DeleteFunc(list["queues"].([]any), func(q any) bool { return q.(map[string]any)["name"] != "script" })
		}
		lines = append(lines, line)
	}
	return lines
}

// requireScript requires that adminScript prints all that it printed when only the release ran.
func (m *mixed) requireScript(want transcript, sh shell, primaries ...*procs.Node) {
	m.t.Helper()
	got := m.runScript(sh, primaries...)
	for i, step := range slices.Concat(adminScript...) {
		require.NoError(m.t, includes(got[i], want[i]), "%s, through %s with the primaries first on %s:\n got %v\nwant %v",
			step.line, sh.server, primaries[0].Name, got[i], want[i])
	}
}

// unstable are the fields that differ from one run of the script to the next. A reason is the
// job's own only where the primary can keep it.
var unstable = []string{"time", "oldest_age", "partition", "primary", "took", "reason"}

// includes reports how decoded JSON differs from what is wanted, new fields aside.
func includes(got, want any) error {
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for name, value := range want {
			if _, present := object[name]; present && slices.Contains(unstable, name) {
				continue
			}
			if err := includes(object[name], value); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	case []any:
		list, _ := got.([]any)
		if len(list) != len(want) {
			return fmt.Errorf("%d items in place of %d", len(list), len(want))
		}
		for i := range want {
			if err := includes(list[i], want[i]); err != nil {
				return fmt.Errorf("item %d: %w", i, err)
			}
		}
		return nil
	}
	return Unless(got == want, "%v in place of %v", got, want)
}
