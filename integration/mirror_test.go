package integration

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReaderInTheRootKeepsTheVersionThatItOpened(t *testing.T) {
	// Without passthrough, the kernel caches writes.
	for _, flag := range []string{"", "--no-passthrough"} {
		t.Run("mount "+flag, func(t *testing.T) { checkReaderKeepsItsVersion(t, flag) })
	}
}

func checkReaderKeepsItsVersion(t *testing.T, flag string) {
	const size = 4 << 20
	s := withSample(t, "m.safetensors")
	s.Mount("m.safetensors "+flag, "mnt")
	s.Write("mnt/.staging/embed.bin", bytes.Repeat([]byte("1"), size))
	reader := openFile(s, "mnt/embed.bin")
	_, err := reader.ReadAt(make([]byte, 1), 0)
	require.NoError(t, err)
	s.Write("mnt/.staging/embed.bin", bytes.Repeat([]byte("2"), size))
	data, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Equal(t, size, bytes.Count(data, []byte("1")))
	assert.Equal(t, size, bytes.Count(s.Read("mnt/embed.bin"), []byte("2")))
}

// A lookup that waits for the network holds the root's lock, which keeps the kernel from taking notifications.
func TestRootShowsAChangeWhileItsLockIsHeld(t *testing.T) {
	s := withSample(t, "site/model.safetensors")
	s.Write("site/config.json", []byte("{}"))
	var gate sync.RWMutex
	asked := make(chan bool, 16)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !gate.TryRLock() {
			asked <- true
			gate.RLock()
		}
		gate.RUnlock()
		http.ServeFile(w, r, s.Path("site"+r.URL.Path))
	}))
	defer server.Close()
	s.Mount(server.URL+"/model.safetensors --output new.safetensors", "mnt")
	old := s.Read("mnt/embed.json")
	s.Write("mnt/.staging/.scratch", nil)

	gate.Lock()
	defer gate.Unlock()
	go os.Stat(s.Path("mnt/.dequant")) //nolint:errcheck // Only its wait matters.
	select {
	case <-asked:
	case <-time.After(10 * time.Second):
		require.Fail(t, "the view asked the server for nothing")
	}
	replaced := strings.ReplaceAll(string(old), " ", "")
	s.Write("mnt/.staging/embed.json", []byte(replaced))
	read := make(chan []byte)
	go func() {
		data, _ := os.ReadFile(s.Path("mnt/embed.json"))
		read <- data
	}()
	time.Sleep(100 * time.Millisecond) // A wrong answer would come at once. The right one may wait for the lock.
	gate.Unlock()
	assert.Equal(t, replaced, string(<-read))
	gate.Lock()
}
