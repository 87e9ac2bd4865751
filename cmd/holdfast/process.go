package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/gcpace"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/memlimit"
)

// prepareProcess sets up what a process that runs nodes needs, until ctx ends.
func prepareProcess(ctx context.Context, logger *slog.Logger) {
	abortOnCrash()
	memlimit.Apply(logger)
	go gcpace.Run(ctx)
}

// abortOnCrash makes a panic, or running out of memory, end the process with SIGABRT. Go would exit
// with status 2, which tells a supervisor that the settings are wrong and a restart is of no use.
func abortOnCrash() {
	debug.SetTraceback("crash")
	// A core file would hold keys and messages, so only GOTRACEBACK=crash gets one.
	if os.Getenv("GOTRACEBACK") != "crash" {
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}) // lowering a limit cannot fail
	}
}

// catchHangUps keeps SIGHUP from ending the process, from now until it exits. Those that come while
// the node starts or reloads count as one.
func catchHangUps() <-chan os.Signal {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	return hangUps
}
