package leaf

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server/gsl"
)

// subscription stands for all the subscribers to a subject, which may have wildcards, that are in
// one queue group or in none.
type subscription struct{ subject, group string }

// interest is the account's subscriptions, as far as the server has told of them. It has no more
// than the server itself holds, so the server's limits bound it.
type interest struct {
	barred []string
	// byGroup has every subscription, with its group or "".
	byGroup *gsl.GenericSublist[string]
	// allowed is nil if the leaf's user may publish on any subject.
	allowed atomic.Pointer[permission]

	mu    sync.RWMutex
	exact map[subscription]struct{}
}

// permission allows all that it does not deny if allow is nil.
type permission struct{ allow, deny *gsl.SimpleSublist }

func newInterest(barred []string) *interest {
	return &interest{barred: barred, byGroup: gsl.NewSublist[string](), exact: map[subscription]struct{}{}}
}

// set reports whether it changed anything. The server repeats a queue group for each member.
func (i *interest) set(s subscription, present bool) (changed bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch _, known := i.exact[s]; {
	case known == present || i.bars(s.subject):
		return false
	case known:
		delete(i.exact, s)
		_ = i.byGroup.Remove(s.subject, s.group) // it is there
	case i.byGroup.Insert(s.subject, s.group) != nil:
		return false // no message could match such a subject
	default:
		i.exact[s] = struct{}{}
	}
	return true
}

func (i *interest) has(s subscription) bool {
	i.mu.RLock()
	defer i.mu.RUnlock()
	_, known := i.exact[s]
	return known && i.permits(s.subject)
}

func (i *interest) empty() bool { return i.byGroup.Count() == 0 }

func (i *interest) reaches(subject string) bool {
	return i.byGroup.HasInterest(subject) && i.permits(subject)
}

// groupsOn returns a space and a name for each queue group that a subject reaches. If they would
// take more than limit, the longest are left out.
func (i *interest) groupsOn(subject string, limit int) string {
	var groups []string
	i.byGroup.Match(subject, func(group string) {
		if group != "" {
			groups = append(groups, group)
		}
	})
	slices.SortFunc(groups, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b)) })
	var names strings.Builder
	for _, group := range slices.Compact(groups) {
		if names.Len()+len(group) >= limit {
			break
		}
		names.WriteByte(' ')
		names.WriteString(group)
	}
	return names.String()
}

// restrict takes the permissions of the leaf's user. The server closes a leaf that oversteps them.
func (i *interest) restrict(allow, deny []string) {
	list := func(patterns []string) *gsl.SimpleSublist {
		l := gsl.NewSimpleSublist()
		for _, pattern := range patterns {
			_ = l.Insert(pattern, struct{}{}) // one that is malformed matches nothing
		}
		return l
	}
	p := &permission{deny: list(deny)}
	if allow != nil {
		p.allow = list(allow)
	}
	i.allowed.Store(p)
}

func (i *interest) permits(subject string) bool {
	p := i.allowed.Load()
	return !i.bars(subject) && (p == nil || (p.allow == nil || p.allow.HasInterest(subject)) && !p.deny.HasInterest(subject))
}

func (i *interest) bars(subject string) bool {
	return slices.ContainsFunc(i.barred, func(start string) bool { return strings.HasPrefix(subject, start) })
}
