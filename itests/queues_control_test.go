package itests

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
)

// plainAdmin is an operation, a request, and perhaps a group, joined by spaces.
func (q plainQueue) plainAdmin(line string) error {
	words := strings.Split(line, " ")
	return q.admin(words[0], words[1], nil, words[2:]...)
}

func TestBadRequestsOnMessagesAndSchedulesAreRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	q := newPlainQueue(t, Start(t, 1).Conn, `{"groups":["a",{"name":"b","filters":["x.>"],"from":5,"rate":"10/s","on_dead":"hold"}]}`)
	for line, want := range map[string]struct {
		code    wire.Code
		mention string
	}{
		`queue.update {"retain":"always"}`:     {wire.CodeBadRequest, "retain"},
		`queue.update {"when_full":"drop"}`:    {wire.CodeBadSettings, "when_full"},
		`queue.update {"max_per_subject":-1}`:  {wire.CodeBadSettings, "max_per_subject"},
		`queue.purge {"subject":""}`:           {wire.CodeBadRequest, "empty token"},
		`queue.peek {"subject":"a..b"}`:        {wire.CodeBadRequest, "a..b"},
		`queue.peek {"state":"ready"}`:         {wire.CodeBadRequest, "group"},
		`queue.replay {"from":"yesterday"}`:    {wire.CodeBadRequest, "RFC 3339"},
		`queue.replay {"wait":"1m"}`:           {wire.CodeLimit, "5s"},
		`queue.replay {"limit":1001}`:          {wire.CodeLimit, "1000"},
		`queue.subjects {"subject":">.a"}`:     {wire.CodeBadRequest, "before its end"},
		`queue.subjects {"limit":-1}`:          {wire.CodeLimit, "100000"},
		`queue.info {"limit":1001}`:            {wire.CodeLimit, "1000"},
		`group.add {"filters":["a..b"]} c`:     {wire.CodeBadSettings, "empty token"},
		`group.add {"rate":"fast"} c`:          {wire.CodeBadRequest, "10/s"},
		`group.add {"filters":["y"]} a`:        {wire.CodeGroupExists, "other settings"},
		`group.update {"on_dead":"keep"} a`:    {wire.CodeBadSettings, "on_dead"},
		`group.update {"from":"now"} a`:        {wire.CodeBadRequest, "from"},
		`group.seek {} a`:                      {wire.CodeBadRequest, `"to"`},
		`group.seek {"to":-1} a`:               {wire.CodeBadRequest, "sequence number"},
		`message.get {}`:                       {wire.CodeBadRequest, "either"},
		`message.get {"seq":1}`:                {wire.CodeNotFound, "message 1"},
		`message.get {"seq":1,"offset":-1}`:    {wire.CodeBadRequest, "offset"},
		`message.delete {}`:                    {wire.CodeBadRequest, "seqs"},
		`message.release {"seqs":[0]}`:         {wire.CodeBadRequest, "start at 1"},
		`message.move {}`:                      {wire.CodeUnknownOperation, "delete, get, release"},
		`schedule.add {"name":"n","cron":"*"}`: {wire.CodeBadRequest, "cron"},
		`schedule.delete {}`:                   {wire.CodeBadRequest, "name"},

		`schedule.add {"name":"n","every":"1ms"}`:                       {wire.CodeBadRequest, "at least 1s"},
		`message.delete {"seqs":[` + strings.Repeat("1,", 1000) + `1]}`: {wire.CodeLimit, "1000"},
	} {
		t.Run(line[:min(len(line), 40)], func(t *testing.T) { requireRefusal(t, q.plainAdmin(line), want.code, want.mention) })
	}
}

func TestAQueueThatWasMadeAtLevel1(t *testing.T) {
	t.Parallel()
	dir, _ := fixtures[0].unpackChecked(t)
	hold := true
	c := Start(t, 3, inFolder(dir), Configure(func(config *broker.Config) { config.HoldLevel = hold }))
	q := newPlainQueue(t, c.Conn, `{"subjects":["new.>"],"retain":"0s","when_full":"drop_confirmed"}`)
	whatIsNewIsRefusedByName(t, q)
	require.NoError(t, q.plainAdmin(`queue.update {"ack_wait":"1m"}`))

	hold = false
	c.Stop(c.Nodes...)
	c.RestartAll()
	rollupsWaitForAnUpdate(t, q)
}

func rollupsWaitForAnUpdate(t *testing.T, q plainQueue) {
	ctx, c := t.Context(), newClient(t, q.conn)
	Eventually(t, func() error {
		_, err := c.Put(ctx, q.name, client.Message{Subject: "new.a", Header: nats.Header{"Nats-Incr": {"+1"}}})
		return err
	})
	// A change to a group is no update of the queue.
	require.NoError(t, c.AddGroup(ctx, q.name, client.Group{Name: "second"}, client.FromOldest))
	advice := "holdfast queue update " + q.name
	_, err := q.tryPut("", wire.HeaderRollup, wire.RollupAll)
	requireRefusal(t, err, wire.CodeBadHeader, advice)
	rollup := client.Message{Subject: "new.a", Rollup: true}
	schedule := client.Message{Subject: "new.a", Header: nats.Header{wire.HeaderSchedule: {"@daily"}, wire.HeaderScheduleTarget: {"new.b"}}}
	for _, m := range []client.Message{rollup, schedule} {
		_, err = c.Put(ctx, q.name, m)
		require.ErrorIs(t, err, client.ErrBadHeader)
		require.ErrorContains(t, err, advice)
	}
	require.Equal(t, uint64(1), q.info().FirstSeq)

	require.NoError(t, q.plainAdmin(`queue.update {"retain":"0s"}`))
	receipt, err := c.Put(ctx, q.name, rollup)
	require.NoError(t, err)
	require.Equal(t, receipt.Seq, q.info().FirstSeq)
}

func whatIsNewIsRefusedByName(t *testing.T, q plainQueue) {
	for line, name := range map[string]string{
		`queue.update {"retain":"1h"}`:            "retain",
		`queue.update {"when_full":"refuse"}`:     "when_full",
		`queue.update {"max_per_subject":1}`:      "max_per_subject",
		`queue.update {"keep_unmatched":true}`:    "keep_unmatched",
		`queue.update {"subjects":["$KV.a.>"]}`:   "$KV",
		`queue.purge {"subject":"new.a"}`:         "purge",
		`queue.peek {"subject":"new.a"}`:          "subject",
		`queue.replay {}`:                         "replay",
		`queue.subjects {}`:                       "",
		`group.add {"filters":["new.a"]} g`:       "filters",
		`group.add {"from":"1h"} g`:               "from",
		`group.update {"rate":"1/s"} default`:     "rate",
		`group.update {"on_dead":"hold"} default`: "on_dead",
		`group.remove {} default`:                 "group",
		`group.seek {"to":"now"} default`:         "seek",
		`message.get {"seq":1}`:                   "get",
		`message.delete {"seqs":[1]}`:             "delete",
		`message.release {"seqs":[1]}`:            "release",
		`schedule.add {"name":"n","every":"1m"}`:  "schedule",
	} {
		err := q.plainAdmin(line)
		require.ErrorContains(t, err, "feature level", line)
		require.ErrorContains(t, err, name, line)
	}
	_, err := newClient(t, q.conn).Put(t.Context(), q.name, client.Message{Priority: 1})
	require.ErrorContains(t, err, wire.HeaderPriority)

	var info map[string]any
	require.NoError(t, q.admin("queue.info", "", &info))
	require.Equal(t, []any{"0s", "drop_confirmed", 0.0, false, 0.0}, []any{info["retain"], info["when_full"], info["max_per_subject"], info["keep_unmatched"], info["last_seq"]})
}
