package engine

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/refusal"
)

// scriptedPrimary fails each call with the next of its errors. The last also ends the caller's context.
type scriptedPrimary struct {
	errs []error
	end  context.CancelFunc
}

func (p *scriptedPrimary) Watch() (cluster.View, <-chan struct{}) {
	return cluster.View{Partitions: []cluster.Assignment{{Lease: 1}}}, nil
}

func (p *scriptedPrimary) Call(context.Context, cluster.LeaseID, Call) (Answer, error) {
	err := p.errs[0]
	if p.errs = p.errs[1:]; len(p.errs) == 0 {
		p.end()
	}
	return Answer{}, err
}

func TestAChangeThatMayHaveHappenedIsNeverSaidNotTo(t *testing.T) {
	for _, c := range []struct {
		op   Op
		errs []error
		want error
	}{
		{opAddSchedule.op, []error{errOutcomeUnknown, nil}, nil},
		{opAddSchedule.op, []error{ErrMoved, errBusy}, refusal.Busy},
		{opAddSchedule.op, []error{ErrMoved}, refusal.Unavailable},
		{opAddSchedule.op, []error{errOutcomeUnknown}, refusal.OutcomeUnknown},
		{opAddSchedule.op, []error{errOutcomeUnknown, ErrMoved}, refusal.OutcomeUnknown},
		{opAddSchedule.op, []error{errOutcomeUnknown, errBusy}, refusal.OutcomeUnknown},
		{opCopy.op, []error{errOutcomeUnknown, errNoRoom}, refusal.OutcomeUnknown},
		{opGet.op, []error{errOutcomeUnknown}, refusal.Unavailable},
	} {
		require.ErrorIs(t, callThrough(t, c.op, c.errs...), c.want, "%s after %v", c.op, c.errs)
	}
	for _, once := range []Op{OpPurge, OpDecideFate, opSeek.op, opPurgeSome.op, opDeleteMessages.op, opRelease.op, opDeleteSchedule.op} {
		require.ErrorIs(t, callThrough(t, once, ErrMoved, errOutcomeUnknown, nil), refusal.OutcomeUnknown, "%s is repeated", once)
	}
}

func callThrough(t *testing.T, op Op, errs ...error) error {
	ctx, end := context.WithCancel(t.Context())
	defer end()
	primary := &scriptedPrimary{errs, end}
	_, err := (&router{ledger: primary, local: primary}).call(ctx, Call{Op: op}, untilDone)
	return err
}
