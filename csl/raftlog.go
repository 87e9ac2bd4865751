package csl

import (
	"context"
	"fmt"
	"log/slog"
)

// raftLogger shows Raft's chatter only at the debug level: the ledger says for itself
// what an operator needs to know. What Raft finds fatal is a panic, which the driver catches.
type raftLogger struct{ log *slog.Logger }

func (l raftLogger) Infof(format string, v ...any) {
	if l.log.Enabled(context.Background(), slog.LevelDebug) {
		l.log.Debug("raft: " + fmt.Sprintf(format, v...))
	}
}

func (l raftLogger) Errorf(format string, v ...any) { l.log.Warn("raft: " + fmt.Sprintf(format, v...)) }

func (raftLogger) Debug(...any)                       {}
func (raftLogger) Debugf(string, ...any)              {}
func (l raftLogger) Info(v ...any)                    { l.Infof("%s", fmt.Sprint(v...)) }
func (l raftLogger) Warning(v ...any)                 { l.Info(v...) }
func (l raftLogger) Warningf(format string, v ...any) { l.Infof(format, v...) }
func (l raftLogger) Error(v ...any)                   { l.Errorf("%s", fmt.Sprint(v...)) }
func (raftLogger) Fatal(v ...any)                     { panic(fmt.Sprint(v...)) }
func (raftLogger) Fatalf(format string, v ...any)     { panic(fmt.Sprintf(format, v...)) }
func (raftLogger) Panic(v ...any)                     { panic(fmt.Sprint(v...)) }
func (raftLogger) Panicf(format string, v ...any)     { panic(fmt.Sprintf(format, v...)) }
