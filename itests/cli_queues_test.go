package itests

import (
	"bufio"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func TestCommands(t *testing.T) {
	c := Start(t, 3, Partitions(2))
	story := func(name string, tell func(*testing.T, shell)) {
		t.Run(name, func(t *testing.T) { tell(t, newShell(t, c.URLs())) })
	}

	story("a queue from creation to deletion", func(t *testing.T, sh shell) {
		require.Contains(t, sh.run("queue list"), "There are no queues")
		const create = "queue create life --groups a,b --subjects life.> --max-age 7d --max-bytes 1GB --backoff 1s,1m"
		require.Equal(t, "Queue life is ready.\n", sh.run(create))
		sh.run(create)
		require.Contains(t, sh.fails(1, "queue create life"), "holdfast queue update")

		sh.typing("1\n2\n").run("put life")
		require.Regexp(t, `life +2 +2 B +\d +n\d +a, b +2 +\d\S* +-\n`, sh.run("queue list"))
		sh.run("queue update life --max-age 0 --ack-wait 1m --backoff", "")
		info := sh.run("queue info life")
		require.Contains(t, info, "max-age none, max-messages none, max-bytes 1GB")
		require.Contains(t, info, "ack-wait 1m, backoff none")
		require.Regexp(t, `GROUP +READY +DELAYED +IN FLIGHT +BLOCKED +DEAD +OLDEST AGE +NOTES\na +2 +0 +0 +0 +0 +\d`, info)

		require.Contains(t, sh.typing("y\n").fails(2, "queue purge life"), "delete the 2 messages in queue life; add --yes")
		require.Contains(t, sh.fails(2, "queue delete life"), "--yes")
		require.Equal(t, "Purged 2 messages from life.\n", sh.run("queue purge life --yes"))
		sh.run("queue delete life --yes")
		for _, line := range []string{"put life x", "get life", "peek life", "queue info life", "dead list life", "work life -- true"} {
			require.Contains(t, sh.fails(1, line), "holdfast queue create", line)
		}
	})

	story("groups", func(t *testing.T, sh shell) {
		sh.run("queue create fan")
		sh.run("put fan old")
		sh.run("group add fan all")
		sh.run("group add fan late --from now --max-deliveries 3")
		sh.run("put fan new")
		require.Regexp(t, `late +1 .* paused, max-deliveries 3\n`, sh.run("group pause fan late"))
		require.Empty(t, sh.run("get fan --group late --wait 0"))
		sh.run("group resume fan late")
		require.Regexp(t, `late +1 .*s +ack-wait 5m\n`, sh.run("group update fan late --reset --ack-wait 5m"))
		require.Equal(t, "new\n", sh.run("get fan --group late --wait 0"))
		require.Equal(t, "old\n", sh.run("get fan --group all --count 1"))

		require.Contains(t, sh.fails(2, "group remove fan all"), "1 unconfirmed message")
		sh.run("group remove fan all --yes")
		require.NotContains(t, sh.run("group list fan"), "all")
		require.Contains(t, sh.fails(1, "get fan --group all"), "holdfast group add")
	})

	story("a binary message with headers loses nothing", func(t *testing.T, sh shell) {
		sh.run("queue create blobs")
		body, path := []byte("\xef\xbb\xbf\x1b[2J\r\n\n\x00\xff"), filepath.Join(t.TempDir(), "blob")
		require.NoError(t, os.WriteFile(path, body, 0o600))
		const put = "put blobs --id one --key k --delay 1ms -H A:\x1b[31m -H A=2 --file"
		require.Equal(t, "Stored in blobs as seq 1.\n", sh.run(put, path))
		require.JSONEq(t, `{"stream":"blobs","seq":1,"duplicate":true}`, sh.typing("other").run("--json "+put, "-"))

		table := sh.run("peek blobs")
		require.Contains(t, table, `\x1b[2J\r\n\n\x00\xff`)
		require.NotContains(t, table, "\x1b")
		want := printedMessage{Seq: 1, Deliveries: 1, Binary: body, Headers: map[string][]string{
			"A": {"\x1b[31m", "2"}, wire.HeaderID: {"one"}, wire.HeaderKey: {"k"}, wire.HeaderDelay: {"1ms"},
		}}
		require.Equal(t, []printedMessage{want}, printed[printedMessage](sh, "get blobs --count 1 --wait 1m"))
		require.Contains(t, sh.typing(strings.Repeat("x", 3<<19)).fails(1, "put blobs --file -"), "max_payload")
	})

	story("lines stop at the first that fails and can be resumed", func(t *testing.T, sh shell) {
		sh.run("queue create small --max-bytes 100")
		sh = sh.typing("a\n\nb\n" + strings.Repeat("c", 200) + "\nd\n")
		failure := sh.fails(1, "put small --id run")
		require.Contains(t, failure, "line 4: queue_full")
		require.Contains(t, failure, "Stored 2 messages in small. Nothing from line 4 on is stored; 'tail -n +4'")

		sh.run("queue update small --max-bytes 0")
		require.JSONEq(t, `{"stream":"small","stored":2,"duplicates":2,"first_seq":3,"last_seq":4}`, sh.run("put small --id run --json"))
		page, more := sh.expect(0, "peek small --from 2 --count 1")
		require.Regexp(t, `\n2 .* Nats-Msg-Id=run-3 +b\n$`, page)
		require.Contains(t, more, "--from 3")
		require.Contains(t, sh.typing("e\n"+strings.Repeat("f", 2<<20)+"\ng\n").fails(1, "put small"), "line 2: too_large")
		require.Equal(t, "a\nb\n"+strings.Repeat("c", 200)+"\nd\ne\n", sh.run("get small --wait 0"))
	})

	story("get gives back what it cannot write", func(t *testing.T, sh shell) {
		sh.run("queue create piped")
		sh.typing("a\nb\n").run("put piped")
		reader, writer, err := os.Pipe()
		require.NoError(t, err)
		require.NoError(t, reader.Close())
		get := sh.process("get piped")
		get.Stdout = writer
		require.EqualError(t, get.Run(), "exit status 1")
		require.NoError(t, writer.Close())
		require.Equal(t, []printedMessage{{Seq: 1, Deliveries: 1, Body: "a"}, {Seq: 2, Deliveries: 1, Body: "b"}},
			printed[printedMessage](sh, "get piped --wait 0"))
	})

	story("work retries what fails until it is dead", func(t *testing.T, sh shell) {
		sh.run("queue create jobs --max-deliveries 2")
		sh.typing("$(echo good)\nbad\nworse\n").run("put jobs --key k -H Trace-Id:t")
		const job = `read -r body; echo "$HOLDFAST_SEQ/$HOLDFAST_DELIVERIES $HOLDFAST_KEY $HOLDFAST_HEADER_TRACE_ID $body"; [ "$HOLDFAST_SEQ" = 1 ]`
		output, failures := sh.expect(0, "work jobs --concurrency 4 --count 5 -- sh -c", job)
		require.Equal(t, "1/1 k t $(echo good)\n2/1 k t bad\n2/2 k t bad\n3/1 k t worse\n3/2 k t worse\n", output)
		require.Contains(t, failures, "seq 2 failed on delivery 2: exit status 1")

		require.Regexp(t, `\n2 .* 2 +exit status 1.* bad\n3 `, sh.run("dead list jobs"))
		require.Contains(t, sh.fails(1, "dead retry jobs 1"), "none of those")
		require.Equal(t, "Retrying 1 dead message.\n", sh.run("dead retry jobs 2"))
		require.Contains(t, sh.fails(2, "dead discard jobs --all"), "discard 1 dead message")
		sh.run("dead discard jobs --all --yes")
		require.Empty(t, printed[printedMessage](sh, "dead list jobs"))

		require.Contains(t, sh.fails(1, "work jobs -- no-such-program"), "cannot run the command")
		require.Contains(t, sh.run("work jobs --count 1 --job-timeout 50ms --json -- sleep 60"), `"confirmed":false,"failure":"killed after 50ms"`)
		require.Equal(t, "bad\n", sh.run("get jobs --wait 0"))
	})

	story("work outlasts ack_wait and finishes its jobs on SIGTERM", func(t *testing.T, sh shell) {
		sh.run("queue create slow --ack-wait 1500ms")
		sh.typing("a\nb\nc\n").run("put slow")
		gate := filepath.Join(t.TempDir(), "gate")
		work := sh.process("work slow --concurrency 2 -- sh -c", `echo started; until [ -e "$0" ]; do sleep 0.02; done`, gate)
		output, err := work.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, work.Start())
		lines := bufio.NewScanner(output)
		require.True(t, lines.Scan(), "one job starts")
		require.True(t, lines.Scan(), "and another beside it")
		require.NoError(t, work.Process.Signal(syscall.SIGTERM))

		require.Equal(t, "c\n", sh.run("get slow --wait 2s"), "the running jobs keep their messages")
		require.NoError(t, os.WriteFile(gate, nil, 0o600))
		require.False(t, lines.Scan())
		require.NoError(t, work.Wait())
		require.Zero(t, c.Info("slow").Messages)
	})

	story("bench checks its messages and cleans up", func(t *testing.T, sh shell) {
		require.Contains(t, sh.run("bench --count 200 --size 1KiB"), "All 200 messages of 1.0 KiB came back intact.")
		require.NotContains(t, sh.run("queue list"), "bench-")
		require.Contains(t, sh.fails(2, "bench --size 2MiB"), "--size")
	})

	story("a wrong prefix is named", func(t *testing.T, sh shell) {
		require.Contains(t, sh.fails(1, "status --prefix other --timeout 200ms"), `under the prefix "other"`)
	})
}
