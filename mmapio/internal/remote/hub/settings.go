package hub

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"ztfs/mmapio/internal/remote"
)

// This file reads the settings of huggingface_hub.

func endpointURL() (*url.URL, error) {
	text := strings.TrimRight(cmp.Or(strings.TrimSpace(os.Getenv("HF_ENDPOINT")), "https://huggingface.co"), "/")
	endpoint, err := url.Parse(text)
	if err != nil || endpoint.Host == "" || remote.HasUnescapedPassword(text+"/") {
		return nil, errors.New("HF_ENDPOINT is no web address; write it as https://HOST, with a / in a password as %2F")
	}
	return endpoint, nil
}

func isOn(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

// folderOf returns the path in a variable, or else the fallback.
// It is absolute, since a daemon leaves its working directory.
func folderOf(variable string, fallback ...string) string {
	dir := cmp.Or(os.Getenv(variable), filepath.Join(fallback...))
	if rest, ok := strings.CutPrefix(dir, "~/"); ok {
		dir = filepath.Join(os.Getenv("HOME"), rest)
	}
	dir, _ = filepath.Abs(dir) // Without a working directory, nothing is found there.
	return dir
}

func home() string { return folderOf("HF_HOME", folderOf("XDG_CACHE_HOME", "~/.cache"), "huggingface") }

// readLine returns the text of a small file, or "" if there is none.
func readLine(path string) string {
	data, _ := os.ReadFile(path)
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return strings.TrimSpace(string(data))
}

// findToken returns what gives the token. Its file is read each time, since a login may replace it under a mount.
func findToken() func() string {
	if isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		return func() string { return "" }
	}
	given := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN")))
	file := folderOf("HF_TOKEN_PATH", home(), "token")
	return func() string { return cmp.Or(given, readLine(file)) }
}
