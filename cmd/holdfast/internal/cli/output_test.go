package cli

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
)

func TestPrintableSpellsOutWhatATerminalWouldActOn(t *testing.T) {
	require.Equal(t, `\x1b[2J é😀 \r\n\t\u009b\u202e\xff\x7f`, printable("\x1b[2J é😀 \r\n\t\u009b\u202e\xff\x7f"))
	require.Equal(t, "a\tb\n\\x1b", printableLines("a\tb\n\x1b"))
}

func FuzzMessageOutput(f *testing.F) {
	f.Add([]byte("\x1b]0;title\x07\u009b\u202e"))
	f.Add([]byte{0xff, 0, '\n'})
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, body []byte) {
		cells := newTable(string(body), excerpt(string(body), 3)).String()
		line := string(messageLine(wire.StoredMessage{Body: body, Size: len(body), Reason: string(body)}))
		for _, shown := range []string{cells, line} {
			require.True(t, utf8.ValidString(shown))
			require.False(t, strings.ContainsFunc(strings.TrimSuffix(shown, "\n"), isControl), "%q", shown)
		}
		var m messageJSON
		require.NoError(t, json.Unmarshal([]byte(line), &m))
		if m.Body != nil {
			m.BodyBase64 = []byte(*m.Body)
		}
		require.Equal(t, string(body), string(m.BodyBase64))
	})
}

func TestOnlyYesIsConsent(t *testing.T) {
	for answer, consents := range map[string]bool{"y\n": true, " YES\r\n": true, "\n": false, "no\n": false, "yet\n": false, "": false} {
		require.Equal(t, consents, ask(strings.NewReader(answer), io.Discard, "delete") == nil, answer)
	}
}

func TestHeadersSetOnlyTheirOwnVariables(t *testing.T) {
	require.ElementsMatch(t, []string{
		"HOLDFAST_QUEUE=q", "HOLDFAST_GROUP=g", "HOLDFAST_SEQ=7", "HOLDFAST_DELIVERIES=2", "HOLDFAST_TIME=1970-01-01T00:00:01Z",
		"HOLDFAST_SUBJECT=s", "HOLDFAST_KEY=k\ufffd", "HOLDFAST_ID=id", "HOLDFAST_PRIORITY=0",
		"HOLDFAST_HEADER_NATS_MSG_ID=id", "HOLDFAST_HEADER_PATH=/x", "HOLDFAST_HEADER_A_B=1,2,3",
	}, jobVariables("q", "g", &client.Delivery{
		Seq: 7, Deliveries: 2, Time: time.Unix(1, 0), Subject: "s", Key: "k\x00",
		Header: nats.Header{"nats-msg-id": {"id"}, "PATH": {"/x"}, "A-B": {"1", "2"}, "a.b": {"3"}},
	}))
}

func TestStatusSaysWhatIsWrong(t *testing.T) {
	require.Equal(t, `NOT HEALTHY: 3 nodes, 1 partition, 2 queues (cluster c)
  - n2 is down\x1b

NODE  STATE          LEDGER   PRIMARIES  REPLICAS  NOTES
n1    available      leader   1          1
n2    DOWN           voter    0          1         draining
n3    not available  no vote  0          1         healing

PARTITION  STATE    PRIMARY  LEASE  REPLICAS                                                     NOTES
0          WAITING  n1       4      n1, n2 (Unknown, lost), n3 (ReplicaHealing, learner, lag 9)  copying from n2 to n3
`, describeStatus(wire.Status{
		Cluster: "c", Queues: 2, LedgerLeader: "n1", Problems: []string{"n2 is down\x1b"},
		Nodes: []wire.NodeStatus{
			{Name: "n1", Alive: true, Available: true, Voter: true}, {Name: "n2", Voter: true, Draining: true}, {Name: "n3", Alive: true, Waiting: "healing"},
		},
		Partitions: []wire.PartitionStatus{{
			Primary: "n1", Lease: 4, Move: &wire.MoveStatus{From: "n2", To: "n3", Step: "copying"},
			Replicas: []wire.ReplicaStatus{
				{Node: "n1", State: "PrimaryActive"}, {Node: "n2", State: "Unknown", Lost: true}, {Node: "n3", State: "ReplicaHealing", Seat: "learner", Lag: 9},
			},
		}},
	}))
}
