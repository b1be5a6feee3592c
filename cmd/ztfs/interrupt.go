package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// cleanupPatience is how long interrupted work gets to remove its temporary files.
const cleanupPatience = 3 * time.Second

// interruptibly runs work that would leave something behind if a signal killed it. The
// signal ends ctx instead, and kills the process once work has returned, so that a
// shell's loop stops as usual. A second signal kills it at once.
func interruptibly(work func(ctx context.Context) error) error {
	signals := make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	defer signal.Stop(signals)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	select {
	case err := <-done:
		return err
	case received := <-signals:
		signal.Stop(signals)
		cancel()
		select {
		case <-done:
		case <-time.After(cleanupPatience):
		}
		_ = syscall.Kill(os.Getpid(), received.(syscall.Signal))
		time.Sleep(time.Second) // Another thread may take the signal.
		return ctx.Err()
	}
}
