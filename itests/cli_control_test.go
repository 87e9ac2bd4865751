package itests

import (
	"bufio"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

// foundMessage is a line of peek.
type foundMessage struct {
	Seq      uint64
	Subject  string
	Priority int
	State    string
	Due      time.Time
}

func TestCommandsControlWhatIsKept(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	story := func(name string, tell func(*testing.T, shell)) {
		t.Run(name, func(t *testing.T) { tell(t, newShell(t, c.URLs())) })
	}

	story("a queue with no group is replayed, and its groups seek", func(t *testing.T, sh shell) {
		sh.run("queue create log --subjects log.> --retain 7d --groups", "")
		require.Regexp(t, `(?s)retain 168h, when-full drop_confirmed.*The queue has no groups`, sh.run("queue info log"))
		sh.typing("a\nb\n").run("put log --subject log.eu")
		sh.run("put log c --subject log.us")
		require.Equal(t, "b\n", sh.run("replay log --from 2 --subject log.eu"))
		require.Equal(t, "b\n", sh.run("message get log --subject log.eu"))
		require.Regexp(t, `log.eu +2\nlog.us +1\n`, sh.run("queue subjects log"))

		require.Contains(t, sh.run("group add log eu --filters log.eu --from 1h --rate 100/s"), "filters log.eu, rate 100/s")
		require.Contains(t, sh.fails(2, "group seek log eu --to 2"), "skip messages that it has yet to confirm, from seq 1 on; add --yes")
		require.Contains(t, sh.fails(2, "group seek log eu --to 9"), "still to be put (the last is 3); add --yes")
		require.JSONEq(t, `{"seq":2}`, sh.run("group seek log eu --to 2 --yes --json"))
		sh.run("group seek log eu --to 1h")
		require.Equal(t, "a\nb\n", sh.run("get log --group eu --count 2"))

		require.Contains(t, sh.fails(2, "queue purge log --subject log.eu"), "the 2 messages on log.eu")
		sh.run("queue purge log --subject log.eu --yes")
		follow := sh.process("replay log --follow")
		output, err := follow.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, follow.Start())
		lines := bufio.NewScanner(output)
		require.True(t, lines.Scan() && lines.Text() == "c")
		c.Put("log", "d")
		require.True(t, lines.Scan() && lines.Text() == "d")
		require.NoError(t, follow.Process.Signal(os.Interrupt))
		require.NoError(t, follow.Wait())
	})

	story("a delayed job is found, and released or cancelled", func(t *testing.T, sh shell) {
		due := time.Now().Add(time.Hour).UTC().Truncate(time.Second)
		sh.run("queue create jobs")
		sh.typing("a\nb\n").run("put jobs --id job --priority 5 --ttl 2h --at", due.Format(time.RFC3339))
		require.Contains(t, sh.fails(1, "put jobs late --ttl 1m --delay 1h"), "bad_header")
		found := printed[foundMessage](sh, "peek jobs --group default --id job-2")
		require.Len(t, found, 1)
		require.Equal(t, foundMessage{2, "hf.put.jobs", 5, "delayed", due}, found[0])

		require.Contains(t, sh.fails(2, "message delete jobs 2"), "--yes")
		require.JSONEq(t, `{"count":1}`, sh.run("message delete jobs 2 7 --yes --json"))
		require.Contains(t, sh.fails(1, "message release jobs 2"), "none of those")
		require.Equal(t, "Released 1 message.\n", sh.run("message release jobs 1"))
		require.Equal(t, []foundMessage{{Seq: 1, Subject: "hf.put.jobs", Priority: 5}}, printed[foundMessage](sh, "get jobs --count 1"))
	})

	story("schedules", func(t *testing.T, sh shell) {
		sh.run("queue create timed")
		require.Regexp(t, `fires next at \S+T02:30:00\+09:00`, sh.run("schedule add timed nightly report --time-zone Asia/Tokyo --cron", "30 2 * * *"))
		sh.run("schedule add timed poll ping --every 1d")
		require.Regexp(t, `nightly +30 2 \* \* \* +Asia/Tokyo .* report\npoll +every 24h .* ping\n`, sh.run("schedule list timed"))
		require.Regexp(t, `^\{"schedules":\[\{"name":"poll","every":"24h",.*"body":"ping"\}\]\}`, sh.run("schedule list timed poll --json"))
		require.Contains(t, sh.fails(2, "schedule delete timed poll"), "--yes")
		sh.run("schedule delete timed poll --yes")
		require.Contains(t, sh.fails(1, "schedule delete timed poll --yes"), "not_found")
	})

	story("a name that only JetStream gives works", func(t *testing.T, sh shell) {
		const name = `é"&%`
		js, err := jetstream.New(c.Conn)
		require.NoError(t, err)
		_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: []string{"odd"}})
		require.NoError(t, err)
		sh.run("group add " + name + " g")
		var reply wire.PutReply
		answer, err := c.Conn.Request("hf.put."+name, []byte("a"), Patience)
		require.NoError(t, err)
		require.NoError(t, wire.DecodeReply(answer.Data, &reply))
		require.Equal(t, name, reply.Queue)
		sh.run("put " + name + " b")
		require.Equal(t, "a\nb\n", sh.run("get "+name+" --group g --count 2"))
		require.Equal(t, "a\nb\n", sh.run("replay "+name))
	})
}
