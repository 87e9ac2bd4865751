package natsserver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// logAdapter passes the server's log to slog. Its notices are routine, so they
// become debug lines; its warnings are rate-limited, since any client can cause them.
type logAdapter struct {
	logger *slog.Logger
	limit  *rate.Limiter
	// userInfo finds the credentials in a route's URL.
	userInfo *regexp.Regexp
	silent   atomic.Bool
	// fatal receives what a stand-alone server would exit for.
	fatal chan error
}

func newLogAdapter(logger *slog.Logger) *logAdapter {
	return &logAdapter{
		logger:   logger.With("component", "nats"),
		limit:    rate.NewLimiter(rate.Every(5*time.Second), 10),
		userInfo: regexp.MustCompile(`://[^/@\s]*@`),
		fatal:    make(chan error, 1),
	}
}

func (l *logAdapter) silence() { l.silent.Store(true) }

func (l *logAdapter) Tracef(string, ...any) {}
func (l *logAdapter) Debugf(string, ...any) {}

func (l *logAdapter) Noticef(format string, args ...any) {
	if strings.Contains(format, "Slow Consumer Detected") {
		l.warn(format, args)
		return
	}
	l.log(slog.LevelDebug, format, args)
}

func (l *logAdapter) Warnf(format string, args ...any)  { l.warn(format, args) }
func (l *logAdapter) Errorf(format string, args ...any) { l.warn(format, args) }

func (l *logAdapter) Fatalf(format string, args ...any) {
	cause := errors.New(l.text(format, args))
	for _, arg := range args {
		if err, ok := arg.(error); ok {
			cause = err
		}
	}
	select {
	case l.fatal <- cause:
	default:
		l.log(slog.LevelError, format, args)
	}
}

func (l *logAdapter) warn(format string, args []any) {
	// The node says itself, once, which members are away; and the warning about
	// plain passwords would be set off by the anonymous user, who has none.
	if strings.Contains(format, "trying to connect to route") || strings.Contains(format, "Plaintext passwords") || !l.limit.Allow() {
		l.log(slog.LevelDebug, format, args)
		return
	}
	l.log(slog.LevelWarn, format, args)
}

func (l *logAdapter) log(level slog.Level, format string, args []any) {
	if ctx := context.Background(); !l.silent.Load() && l.logger.Enabled(ctx, level) {
		l.logger.Log(ctx, level, l.text(format, args))
	}
}

func (l *logAdapter) text(format string, args []any) string {
	return l.userInfo.ReplaceAllString(fmt.Sprintf(format, args...), "://")
}
