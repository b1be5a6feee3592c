package ollama

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"ztfs/formats/model"
)

const (
	defaultPort = "11434"
	// noTemplate is what Ollama shows for a model whose chat template it did not recognize.
	noTemplate = "{{ .Prompt }}"
	// maxAnswer bounds what is read of a reply.
	maxAnswer = 16 << 20
)

// Client gives one model to the Ollama at OLLAMA_HOST.
type Client struct {
	base *url.URL
	name string
}

// NewClient returns the client for the model at address. It makes no request.
func NewClient(address string) (*Client, error) {
	if _, err := parseName(address); err != nil {
		return nil, err
	}
	host := cmp.Or(strings.TrimSpace(os.Getenv("OLLAMA_HOST")), "127.0.0.1")
	hasScheme := strings.Contains(host, "://")
	if !hasScheme {
		host = "http://" + host
	}
	base, err := url.Parse(host)
	if err != nil {
		return nil, errors.New("OLLAMA_HOST is no address; write it as in 127.0.0.1:11434")
	}
	if !hasScheme {
		base.Host = net.JoinHostPort(cmp.Or(base.Hostname(), "127.0.0.1"), cmp.Or(base.Port(), defaultPort))
	}
	return &Client{base, strings.TrimPrefix(address, Scheme)}, nil
}

// Shown is what Ollama says of a model.
type Shown struct{ Template string }

// HasTemplate reports whether Ollama can hold a chat with the model.
func (s *Shown) HasTemplate() bool { return s.Template != "" && s.Template != noTemplate }

// Show returns nil if Ollama has no model of that name.
func (c *Client) Show(ctx context.Context) (*Shown, error) {
	shown := &Shown{}
	err := c.postJSON(ctx, "api/show", map[string]any{"model": c.name}, shown)
	if errors.Is(err, errNotFound) {
		return nil, nil
	}
	return shown, err
}

// Create uploads GGUF files and makes the model of them. Ollama chooses a template and stop tokens that
// suit the GGUF's own, unless source came from Ollama and has its layers.
func (c *Client) Create(ctx context.Context, paths []string, source *model.Model) error {
	request, err := layersOf(source)
	if err != nil {
		return err
	}
	digests := map[string]string{}
	for _, path := range paths {
		digests[filepath.Base(path)], err = c.upload(ctx, path)
		if err != nil {
			return err
		}
	}
	request["model"], request["files"], request["stream"] = c.name, digests, false
	return c.postJSON(ctx, "api/create", request, &struct{}{})
}

// layersOf returns the fields of a request to create that keep what a model from Ollama's store came with.
func layersOf(source *model.Model) (map[string]any, error) {
	fields := map[string]any{}
	var licenses []string
	for _, file := range source.Files {
		kind, _, _ := strings.Cut(file.Name, ".")
		isLayer := slices.Contains([]string{templateFile, systemFile, paramsFile, messagesFile}, file.Name)
		if !isLayer && kind != licenseFile {
			continue
		}
		text, err := model.ReadText(file.Name, file.Data)
		if err != nil {
			return nil, err
		}
		switch kind {
		case licenseFile:
			licenses = append(licenses, string(text))
			fields[kind] = licenses
		case paramsFile:
			fields["parameters"] = json.RawMessage(text)
		case messagesFile:
			fields[kind] = json.RawMessage(text)
		default:
			fields[kind] = string(text)
		}
	}
	return fields, nil
}

func (c *Client) upload(ctx context.Context, path string) (digest string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	if err != nil {
		return "", err
	}
	digest = fmt.Sprintf("sha256:%x", hash.Sum(nil))
	if _, err := c.do(ctx, http.MethodHead, "api/blobs/"+digest, nil); !errors.Is(err, errNotFound) {
		return digest, err
	}
	_, err = c.do(ctx, http.MethodPost, "api/blobs/"+digest, io.NewSectionReader(file, 0, size))
	return digest, err
}

func (c *Client) postJSON(ctx context.Context, path string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	answer, err := c.do(ctx, http.MethodPost, path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(answer, reply); err != nil {
		return fmt.Errorf("%s does not answer as Ollama does; check OLLAMA_HOST", c.base.Redacted())
	}
	return nil
}

var errNotFound = errors.New("not found")

func (c *Client) do(ctx context.Context, method, path string, body io.Reader) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base.JoinPath(path).String(), body)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if errors.Is(err, syscall.ECONNREFUSED) {
		//nolint:staticcheck // The capital is that of a name.
		return nil, fmt.Errorf("Ollama is not running at %s; start it with `ollama serve`, or set OLLAMA_HOST",
			c.base.Redacted())
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	switch {
	case response.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s: %w", request.URL.Redacted(), errNotFound)
	case response.StatusCode >= http.StatusMultipleChoices:
		return nil, fmt.Errorf("%s answered %s: %.300s", c.base.Redacted(), response.Status, bytes.TrimSpace(answer))
	}
	return answer, err
}
