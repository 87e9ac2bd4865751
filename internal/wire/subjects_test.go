package wire

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/names"
)

func TestSubjects(t *testing.T) {
	p := Prefix("eu.hf")
	require.NoError(t, p.Validate())
	require.Equal(t,
		[]string{"eu.hf.put.q", "eu.hf.fetch.q.g", "eu.hf.ack.q.g", "eu.hf.putbatch.q", "eu.hf.fetchbatch.q.g", "eu.hf.ackbatch.q.g"},
		[]string{p.Put("q"), p.Fetch("q", "g"), p.Ack("q", "g"), p.PutBatch("q"), p.FetchBatch("q", "g"), p.AckBatch("q", "g")})

	op, operands, ok := p.ParseAdmin(p.Admin(OpGroupAdd, "q", "g"))
	require.Equal(t, []any{OpGroupAdd, []string{"q", "g"}, true}, []any{op, operands, ok})
	op, operands, ok = p.ParseAdmin("eu.hf.admin.status")
	require.Equal(t, []any{OpStatus, []string{}, true}, []any{op, operands, ok})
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
	require.NoError(t, CheckGroupName(strings.Repeat("x", names.Max)))
	for _, name := range []string{"", "a.b", "a b", "*", ">", "a/b", strings.Repeat("x", names.Max+1)} {
		require.ErrorIs(t, CheckQueueName(name), CodeBadName, name)
	}
}

func TestSubjectsThatNATSOrHoldfastUseCannotBeCaptured(t *testing.T) {
	for _, subject := range []string{"hf.x", "hf.*", "hf.>", "_INBOX.a", "$SYS.a", "$KV", "*.a"} {
		require.ErrorIs(t, Settings{Subjects: &[]string{"fine", subject}}.Validate(DefaultPrefix), CodeBadSettings, subject)
	}
	require.NoError(t, Settings{Subjects: &[]string{"orders.>", "hf", "hfx.>", "$KV.a.>", "$O.a.C.>"}}.Validate(DefaultPrefix))
}
