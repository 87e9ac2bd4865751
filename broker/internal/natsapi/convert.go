package natsapi

import (
	"time"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/wire"
)

func wireInfo(info engine.Info) wire.QueueInfo {
	reply := wire.QueueInfo{
		Name: info.Name, Partition: uint32(info.Partition), Primary: string(info.Primary),
		Messages: info.Messages, Bytes: info.Bytes, LastSeq: uint64(info.LastSeq), FirstSeq: uint64(info.FirstSeq), Retained: info.Retained,
		Groups: make([]wire.GroupInfo, 0, len(info.Groups)), GroupCount: info.GroupCount,
		Settings: wire.SettingsOf(info.Settings.Over(queueconf.Defaults())),
	}
	for _, g := range info.Groups {
		reply.Groups = append(reply.Groups, wire.GroupInfo{
			Name: g.Name, Paused: g.Paused, Ready: g.Ready, Delayed: g.Delayed, InFlight: g.InFlight, Blocked: g.Blocked, Dead: g.Dead,
			OldestAge: wire.Duration(g.OldestAge), Filters: append([]string{}, g.Filters...), Policy: wire.Policy(g.Overrides),
		})
	}
	return reply
}

func convertAll[To, From ~uint64](list []From) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = To(item)
	}
	return converted
}

// patterns is empty for a pattern that is not given.
func patterns(pattern string) []string {
	if pattern == "" {
		return nil
	}
	return []string{pattern}
}

func timeUnlessZero(at queue.Instant) time.Time {
	if at == 0 {
		return time.Time{}
	}
	return at.Time()
}
