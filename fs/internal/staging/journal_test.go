package staging

import (
	"bytes"
	"strings"
	"testing"

	"ztfs/fs/internal/disk"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// journalOf makes a journal from words: "boot:ID", "sync", "torn", or the name of a folder to make.
func journalOf(words ...string) (text []byte) {
	for _, word := range words {
		r := Record{Op: OpMkdir, Path: disk.Path(word)}
		if boot, isBoot := strings.CutPrefix(word, "boot:"); isBoot {
			r = Record{Op: opBoot, Boot: boot}
		} else if word == "sync" {
			r = Record{Op: opSynced, Offset: int64(len(text))}
		}
		line := encodeLine([]Record{r})
		if word == "torn" {
			clear(line[10:20])
		}
		text = append(text, line...)
	}
	return append(text, 0, 0, 0)
}

func TestWhatAJournalIsBelievedToSay(t *testing.T) {
	for name, c := range map[string]struct {
		words   []string
		want    string
		dropped bool
	}{
		"a crash keeps what was never synced": {[]string{"boot:now", "a", "sync", "b"}, "ab", false},
		"a power cut does not":                {[]string{"boot:old", "a", "sync", "b"}, "a", true},
		"nor does it come back later":         {[]string{"boot:old", "a", "sync", "b", "boot:now", "c", "sync"}, "ac", false},
		"resuming in the same boot keeps it":  {[]string{"boot:old", "a", "boot:old", "sync"}, "a", false},
		"nothing counts after a torn line":    {[]string{"boot:now", "a", "torn", "b"}, "a", false},
		"a path need not be UTF-8":            {[]string{"boot:now", "\xff% ?#"}, "\xff% ?#", false},
	} {
		h, err := parseJournal(bytes.NewReader(journalOf(c.words...)), "now")
		require.NoError(t, err, name)
		got := ""
		for _, line := range h.lines {
			got += string(line.records[0].Path)
		}
		assert.Equal(t, c.want, got, name)
		assert.Equal(t, c.dropped, h.Dropped, name)
	}
}

func TestDamageToSyncedLinesIsNotPassedOver(t *testing.T) {
	_, err := parseJournal(bytes.NewReader(journalOf("boot:now", "a", "torn", "b", "sync")), "now")
	require.ErrorContains(t, err, "damaged")
}
