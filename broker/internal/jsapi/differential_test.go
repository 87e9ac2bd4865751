package jsapi_test

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/textproto"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/brokertest"
	"github.com/holdfast/holdfast/internal/natstest"
)

var (
	firstSeed = flag.Uint64("from", 1, "the first seed of the differential test")
	seedCount = flag.Uint64("seeds", 12, "how many seeds it runs")
	stepCount = flag.Int("steps", 120, "how many moves each seed makes")
)

const patience = 30 * time.Second

// object is JSON, as it is sent and as it is compared.
type object = map[string]any

// eachSeed runs trials, which make the same random calls on Holdfast and on a real JetStream, and
// compare the replies. What may differ is in forgive.
//
//	go test ./broker/internal/jsapi -run SameAsJetStream -seeds 500
func eachSeed(t *testing.T, run func(*trial)) {
	holdfast, jetStream := brokertest.Start(t).URL(), startJetStream(t)
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			tr := &trial{
				t: t, Rand: rand.New(rand.NewPCG(seed, 0)), stream: fmt.Sprint("S", seed),
				ours: connect(t, holdfast), theirs: connect(t, jetStream),
			}
			t.Cleanup(tr.finish)
			run(tr)
		})
	}
}

func startJetStream(t testing.TB) (url string) {
	return natstest.Start(t, fmt.Sprintf("jetstream { store_dir: %q }", t.TempDir())).ClientURL()
}

func connect(t testing.TB, url string) *nats.Conn {
	conn, err := nats.Connect(url)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// trial is one seed's calls on one stream.
type trial struct {
	*rand.Rand
	t            *testing.T
	ours, theirs *nats.Conn
	stream       string
	// config is the stream's, as JetStream last gave it, and lastSeq the last that it gave out.
	config  object
	lastSeq int
	history []string
}

// move makes some calls on both sides of a trial. It is chosen in proportion to its weight.
type move struct {
	weight int
	make   func()
}

func (tr *trial) play(moves []move) {
	var weighted []move
	for _, m := range moves {
		weighted = append(weighted, slices.Repeat([]move{m}, m.weight)...)
	}
	for range *stepCount {
		pick(tr, weighted...).make()
	}
}

func (tr *trial) finish() {
	if tr.t.Failed() {
		tr.t.Log("the calls, with JetStream's replies:\n" + strings.Join(tr.history, "\n"))
	}
	for _, conn := range []*nats.Conn{tr.ours, tr.theirs} {
		_, err := conn.Request("$JS.API.STREAM.DELETE."+tr.stream, nil, patience)
		require.NoError(tr.t, err)
	}
}

// oneIn is true once in n times.
func (tr *trial) oneIn(n int) bool { return tr.IntN(n) == 0 }

func pick[T any](tr *trial, from ...T) T { return from[tr.IntN(len(from))] }

// api makes a call on both sides, requires the same reply, and returns it. The body may be nil.
func (tr *trial) api(ending string, body object) object {
	tr.t.Helper()
	return tr.request(&nats.Msg{Subject: "$JS.API." + ending, Data: encode(tr.t, body)})
}

// request is api for any message that is answered in JSON.
func (tr *trial) request(m *nats.Msg) object {
	tr.t.Helper()
	return same(tr, describe(m), func(conn *nats.Conn) object {
		reply, err := conn.RequestMsg(&nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data}, patience)
		require.NoError(tr.t, err, describe(m))
		var decoded object
		require.NoError(tr.t, json.Unmarshal(reply.Data, &decoded), "%s", reply.Data)
		forgive(decoded)
		return decoded
	})
}

// same does something on both sides, requires the same result, and returns it.
func same[Result any](tr *trial, what string, do func(*nats.Conn) Result) Result {
	tr.t.Helper()
	theirs, ours := do(tr.theirs), do(tr.ours)
	tr.history = append(tr.history, fmt.Sprintf("%s\n    %s", what, encode(tr.t, theirs)))
	require.Equal(tr.t, theirs, ours, what)
	return theirs
}

func describe(m *nats.Msg) string { return fmt.Sprintf("%s %v %s", m.Subject, m.Header, m.Data) }

func encode(t testing.TB, value any) []byte {
	if body, ok := value.(object); ok && body == nil {
		return nil
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	require.NoError(t, encoder.Encode(value))
	return bytes.TrimSpace(out.Bytes())
}

// forgive removes from a reply all in which Holdfast may differ from JetStream.
func forgive(reply any) {
	switch reply := reply.(type) {
	case []any:
		for _, item := range reply {
			forgive(item)
		}
	case object:
		for name, value := range reply {
			switch name {
			case "created", "ts", "time", "first_ts", "last_ts", "last_active", "cluster": // clocks and nodes
				delete(reply, name)
			case "detail": // Holdfast adds its own words to a refused publish
				delete(reply, name)
			case "state":
				forgiveState(value.(object))
				forgive(value)
			case "streams": // a single JetStream server leaves its version out of a list
				items, _ := value.([]any)
				for _, item := range items {
					if info, ok := item.(object); ok {
						maps.DeleteFunc(info["config"].(object)["metadata"].(object), func(key string, _ any) bool { return key == "_nats.ver" || key == "_nats.level" })
					}
				}
				forgive(value)
			case "hdrs": // the order of different headers is not kept
				reply[name] = parseHeaders(value.(string))
			case "deleted": // JetStream says that a new stream has lost message 0
				if value.([]any)[0] == 0.0 {
					delete(reply, name)
					delete(reply, "num_deleted")
				}
			case "error":
				forgiveError(value.(object))
				// JetStream's errors come with the zero values of the fields that a success would have.
				maps.DeleteFunc(reply, func(_ string, other any) bool { return other == nil || other == 0.0 })
			default:
				forgive(value)
			}
		}
	}
}

func forgiveState(state object) {
	switch last, _ := state["last_seq"].(float64); {
	case last == 0: // a purge makes the first_seq of a stream that has had no message 1
		delete(state, "first_seq")
	case state["messages"] == 0.0 && state["num_deleted"] != nil: // a purge that empties a stream can leave JetStream's first_seq behind
		state["first_seq"] = last + 1
		delete(state, "num_deleted")
		delete(state, "deleted")
	}
}

func forgiveError(e object) {
	switch code, text := e["err_code"], e["description"]; {
	case code == 10070.0: // only a hash of the last message's ID is kept, so it cannot be named
		delete(e, "description")
	case code == 10043.0, code == 10057.0 && text != "message delete not permitted":
		// JetStream has three answers to the delete of a missing message, by where its files end.
		clear(e)
	}
}

func parseHeaders(encoded string) any {
	block, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return err
	}
	_, lines, _ := bytes.Cut(block, []byte("\r\n"))
	header, err := textproto.NewReader(bufio.NewReader(bytes.NewReader(lines))).ReadMIMEHeader()
	if err != nil {
		return err
	}
	return header
}
