package itests

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func TestTheListAndTheStatusPageFlagTheSameQueues(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	sh, root := newShell(t, c.URLs()), "http://"+c.Nodes[0].HTTP
	for _, name := range []string{"calm", "paused", "rejected"} {
		c.CreateQueue(name, "")
	}
	require.Equal(t, "No queue is flagged.\n", sh.run("queue list --trouble"))
	c.MustAdmin(wire.OpGroupPause, "", nil, "paused", wire.DefaultGroup)
	c.Fill("rejected", "private", 3, 10)
	c.reject("rejected", wire.DefaultGroup, 2, "no such customer")

	all, hint := sh.expect(0, "queue list")
	require.Regexp(t, `calm .* default .* -\npaused .* default .* 1 group paused\nrejected .* default .* 2 dead\n$`, all)
	require.Contains(t, hint, "In trouble: 2 of 3 queues")
	flags := func(list wire.QueueList) (lines []string) {
		for _, q := range list.Queues {
			lines = append(lines, fmt.Sprintf("%s %d %v", q.Name, q.Backlog, q.Trouble))
		}
		return lines
	}
	want := []string{"rejected 1 [{dead warning 2 dead}]", "paused 0 [{paused notice 1 group paused}]"}
	require.Equal(t, want, flags(printed[wire.QueueList](sh, "queue list --trouble")[0]))
	var shown wire.QueueList
	_, body := httpGet(t, root+"/page/queues.json?only=trouble")
	require.NoError(t, json.Unmarshal([]byte(body), &shown))
	require.Equal(t, want, flags(shown))

	code, body := httpGet(t, root+"/page/queue.json?name=rejected")
	require.Equal(t, http.StatusOK, code)
	require.Contains(t, body, `"reason":"no such customer","count":2`)
	require.NotContains(t, body, "private")
	_, body = httpGet(t, root+"/queues.json?after=paused")
	require.Contains(t, body, `{"queues":[{"name":"rejected","partition":0,"primary":"n1","groups":["default"],"group_count":1,"messages":3,`)
}

// reject makes a group's next messages dead.
func (u *Users) reject(queue, group string, count int, reason string) {
	for _, d := range u.Take(queue, group, count) {
		_, err := u.Conn.Request(d.Msg.Reply, []byte("+TERM "+reason), Patience)
		require.NoError(u.t, err)
	}
}
