package remote

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"ztfs/mmapio/internal/errkind"
)

const (
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 2 * time.Second
	// maxPause is the longest wait that a server may ask for. The Hub counts requests over five minutes.
	maxPause = 5*time.Minute + 10*time.Second
	// maxPauses bounds the waits of one request that the server asked for.
	maxPauses = 8
	// blindTries is how often a server that has never answered is tried: its address may just be wrong.
	blindTries = 3
)

var errOutOfPatience = errors.New("the request was tried for as long as the user allows")

// Retry runs attempt until it succeeds, fails for good, or has failed for the client's patience.
func (s *Site) Retry(ctx context.Context, attempt func() error) error {
	return s.retry(ctx, func() (bool, error) { return false, attempt() })
}

// retry is [Site.Retry] with new patience after each attempt that made progress.
func (s *Site) retry(ctx context.Context, attempt func() (progress bool, err error)) error {
	var wait time.Duration
	since, backoff, pauses := time.Now(), firstBackoff, 0
	for tries := 1; ; tries++ {
		if err := sleep(ctx, max(wait, time.Until(time.Unix(0, s.notBefore.Load())))); err != nil {
			return err
		}
		progress, err := attempt()
		if !errors.Is(err, errkind.ErrTemporary) {
			return err
		}
		var refusal *Refusal
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case progress:
			since, backoff, wait = time.Now(), firstBackoff, 0
			continue
		case errors.As(err, &refusal) && refusal.pause > 0:
			if pauses++; refusal.pause > maxPause || pauses > maxPauses {
				return fmt.Errorf("%w (it asks for a wait of %v)", err, refusal.pause.Round(time.Second))
			}
			since = s.pause(refusal)
		// A part of an upload may have been on its way for all that time, so each request gets a second try.
		case time.Since(since) >= s.Patience && tries > 1, tries >= blindTries && !s.reached.Load():
			return errkind.Mark(errOutOfPatience, fmt.Errorf("%w (tried %d times)", err, tries))
		}
		wait, backoff = backoff/2+rand.N(backoff/2), min(2*backoff, maxBackoff)
	}
}

// pause holds back all the site's requests for as long as the server asked, and returns when that ends.
func (s *Site) pause(refusal *Refusal) time.Time {
	end := time.Now().Add(refusal.pause)
	if earlier := s.notBefore.Swap(end.UnixNano()); refusal.pause > maxBackoff && earlier < time.Now().UnixNano() {
		s.Notify(fmt.Sprintf("waiting %v: %v", refusal.pause.Round(time.Second), refusal))
	}
	return end
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
