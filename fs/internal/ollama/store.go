// Package ollama reads models from Ollama's store, and gives it new ones through its API.
package ollama

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	// Scheme starts a SOURCE or a DEST that is a model of Ollama's.
	Scheme = "ollama:"

	layerType = "application/vnd.ollama.image."
	// The parts of a name that Ollama fills in.
	defaultHost, defaultNamespace, defaultTag = "registry.ollama.ai", "library", "latest"
)

// The names under __files__/ of the layers that go with the weights.
const (
	templateFile, systemFile = "template", "system"
	paramsFile, licenseFile  = "params", "license"
	messagesFile             = "messages"
)

var (
	namePattern   = regexp.MustCompile(`^(?:(?:(\w[\w.:-]*)/)?(\w[\w.-]*)/)?(\w[\w.-]*)(?::(\w[\w.-]*))?$`)
	digestPattern = regexp.MustCompile(`^sha256[:-]([0-9a-f]{64})$`)
)

// Is reports whether a SOURCE or a DEST names a model of Ollama's.
func Is(address string) bool { return strings.HasPrefix(address, Scheme) }

// Model is a model in the store.
type Model struct {
	// Weights is the path of its GGUF.
	Weights string
	Files   []model.File
	LeftOut []model.Omission
}

// parseName returns the folders and the file that lead to a model's manifest.
func parseName(address string) ([]string, error) {
	match := namePattern.FindStringSubmatch(strings.TrimPrefix(address, Scheme))
	if match == nil {
		return nil, errors.New("it is no name that Ollama takes; write it as in ollama:llama3.2:1b")
	}
	for i, usual := range []string{"", defaultHost, defaultNamespace, "", defaultTag} {
		if match[i] == "" {
			match[i] = usual
		}
	}
	return match[1:], nil
}

// stores returns where Ollama may keep its models: a user's own, then the Linux service's.
func stores() []string {
	if dir := os.Getenv("OLLAMA_MODELS"); dir != "" {
		return []string{dir}
	}
	home, _ := os.UserHomeDir() // Without one, only the service's is there.
	return []string{filepath.Join(home, ".ollama/models"), "/usr/share/ollama/.ollama/models"}
}

// Find reads the manifest of the model at address. It changes nothing in the store.
func Find(address string) (*Model, error) {
	parts, err := parseName(address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	for _, store := range stores() {
		manifest, err := findFolded(filepath.Join(store, "manifests"), parts)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		var m *Model
		if err == nil {
			m, err = readManifest(store, manifest)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", address, err)
		}
		return m, nil
	}
	return nil, mmapio.Mark(os.ErrNotExist, fmt.Errorf("%s is not in %s; `ollama list` shows the names, "+
		"and OLLAMA_MODELS names another store", address, strings.Join(stores(), " or ")))
}

// findFolded follows names without regard to letter case, as Ollama does.
func findFolded(path string, names []string) (string, error) {
	for _, name := range names {
		entries, err := os.ReadDir(path)
		if err != nil {
			return "", err
		}
		i := slices.IndexFunc(entries, func(e os.DirEntry) bool { return strings.EqualFold(e.Name(), name) })
		if i < 0 {
			return "", os.ErrNotExist
		}
		path = filepath.Join(path, entries[i].Name())
	}
	return path, nil
}

func readManifest(store, path string) (*Model, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	text, err := model.ReadText(path, mmapio.OpenOnEachRead(path, info))
	if err != nil {
		return nil, err
	}
	var manifest struct {
		Layers []struct{ MediaType, Digest string }
	}
	if err := json.Unmarshal(text, &manifest); err != nil {
		return nil, fmt.Errorf("its manifest is damaged: %w; pull it again", err)
	}
	m := &Model{}
	for _, layer := range manifest.Layers {
		digest := digestPattern.FindStringSubmatch(layer.Digest)
		if digest == nil {
			return nil, fmt.Errorf("its manifest has the digest %.80q, which names no blob; "+
				"pull it again", layer.Digest)
		}
		blob := filepath.Join(store, "blobs", "sha256-"+digest[1])
		info, err := os.Stat(blob)
		if err != nil {
			return nil, fmt.Errorf("%w; pull it again", err)
		}
		m.add(strings.TrimPrefix(layer.MediaType, layerType), blob, mmapio.OpenOnEachRead(blob, info))
	}
	if m.Weights == "" {
		return nil, errors.New("it has no GGUF: it runs in Ollama's cloud, or is stored as separate tensors")
	}
	return m, nil
}

func (m *Model) add(kind, blob string, data mmapio.Source) {
	isTaken := slices.ContainsFunc(m.Files, func(f model.File) bool { return f.Name == kind })
	switch {
	case kind == "model" && m.Weights == "":
		m.Weights = blob
	case !slices.Contains([]string{templateFile, systemFile, paramsFile, licenseFile, messagesFile}, kind):
		reason := "it is another layer of the model; name " + blob + " to open it"
		m.LeftOut = append(m.LeftOut, model.Omission{Name: kind, Size: data.Size(), Data: data, Reason: reason})
	case isTaken: // A model may have several licences.
		m.Files = append(m.Files, model.File{Name: fmt.Sprintf("%s.%d", kind, len(m.Files)), Data: data})
	default:
		m.Files = append(m.Files, model.File{Name: kind, Data: data})
	}
}
