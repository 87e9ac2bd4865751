package main

import (
	"context"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/config"
)

// reloader reads a command's settings again, and gives them to what it runs.
type reloader struct {
	settings *config.Node
	logger   *slog.Logger
	// check is what the command asks of its settings at the start.
	check func(broker.Config) error
	// apply is broker.Node.Reload.
	apply func(read func() (broker.Config, error)) error
}

// run reloads at each signal, until ctx ends. It has a goroutine of its own, so that a file that
// cannot be read in time does not keep the node from stopping.
func (r reloader) run(ctx context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-signals:
			r.reload()
		case <-ctx.Done():
			return
		}
	}
}

func (r reloader) reload() {
	var next *config.Node
	err := r.apply(func() (resolved broker.Config, err error) {
		next, err = r.settings.Reread(os.Getenv)
		if err == nil {
			resolved, err = next.Broker(io.Discard)
		}
		if err == nil {
			err = config.NameFlags(r.check(resolved))
		}
		return resolved, err
	})
	if err != nil {
		return // the node has logged it
	}
	if names := r.settings.Adopt(next); len(names) > 0 {
		r.logger.Warn("some changes need a restart", "settings", strings.Join(names, ", "))
	}
}
