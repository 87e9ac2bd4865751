package wire

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSubjects(t *testing.T) {
	p := Prefix("eu.hf")
	require.NoError(t, p.Validate())
	require.Equal(t,
		[]string{"eu.hf.put.q", "eu.hf.fetch.q.g", "eu.hf.ack.q.g", "eu.hf.putbatch.q", "eu.hf.fetchbatch.q.g", "eu.hf.ackbatch.q.g"},
		[]string{p.Put("q"), p.Fetch("q", "g"), p.Ack("q", "g"), p.PutBatch("q"), p.FetchBatch("q", "g"), p.AckBatch("q", "g")})

	op, names, ok := p.ParseAdmin(p.Admin(OpGroupAdd, "q", "g"))
	require.Equal(t, []any{OpGroupAdd, []string{"q", "g"}, true}, []any{op, names, ok})
	op, names, ok = p.ParseAdmin("eu.hf.admin.status")
	require.Equal(t, []any{OpStatus, []string{}, true}, []any{op, names, ok})
	for _, subject := range []string{"eu.hf.put.q", "eu.hfadmin.status", "admin.status"} {
		_, _, ok = p.ParseAdmin(subject)
		require.False(t, ok, subject)
	}
	for _, bad := range []Prefix{"", "a.", "a b", "*", "_INBOX.a"} {
		require.Error(t, bad.Validate(), bad)
	}
}

func TestNames(t *testing.T) {
	require.NoError(t, CheckQueueName("Az09_-"))
	require.NoError(t, CheckGroupName(strings.Repeat("x", MaxName)))
	for _, name := range []string{"", "a.b", "a b", "*", ">", "é", strings.Repeat("x", MaxName+1)} {
		require.ErrorIs(t, CheckQueueName(name), CodeBadName, name)
	}
}

func TestCapturedSubjects(t *testing.T) {
	for _, subject := range []string{"orders", "orders.*.eu", "orders.>", "hf", "hfx.>"} {
		require.NoError(t, DefaultPrefix.CheckCapture(subject), subject)
	}
	for _, subject := range []string{"", "a..b", "a b", "*.a", ">", "a.>.b", "a.b*", "hf.x", "hf.*", "_INBOX.a", "$SYS.a", strings.Repeat("x", MaxSubject+1)} {
		require.ErrorIs(t, DefaultPrefix.CheckCapture(subject), CodeBadSettings, subject)
	}
}

func TestOverlap(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"a", "a"}: true, {"a.*", "a.b"}: true, {"a.>", "a.b.c"}: true, {"a.*.c", "a.b.*"}: true,
		{"a", "b"}: false, {"a", "a.>"}: false, {"a.*", "a.b.c"}: false, {"a.*.c", "a.b.d"}: false,
	} {
		require.Equal(t, want, Overlap(pair[0], pair[1]), pair)
		require.Equal(t, want, Overlap(pair[1], pair[0]), pair)
	}
}
