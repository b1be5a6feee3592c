package listing

import (
	"errors"
	"fmt"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

func encodeMetadata(m model.Metadata) []byte {
	var types model.Metadata
	for _, entry := range m {
		if entry.Type != "" {
			types = append(types, model.Entry{Key: entry.Key, Value: string(entry.Type)})
		}
	}
	out := appendLines([]byte("{\n  \"metadata\": {"), m, "    ")
	if len(types) > 0 {
		out = appendLines(append(out, "\n  },\n  \"types\": {"...), types, "    ")
	}
	return append(out, "\n  }\n}\n"...)
}

const metadataExample = `{"metadata": {"KEY": "VALUE"}}`

func parseMetadata(src mmapio.Source) (model.Metadata, error) {
	fields, err := parseObject(src, metadataExample, "metadata", "types")
	if err != nil {
		return nil, err
	}
	m, ok := fields.Get("metadata").(model.Metadata)
	if !ok && len(fields) > 0 {
		return nil, errors.New(`it needs an object called "metadata", as in ` + metadataExample)
	}
	types, ok := fields.Get("types").(model.Metadata)
	if !ok && fields.Get("types") != nil {
		return nil, errors.New(`"types" must be an object such as {"KEY": "uint32"}`)
	}
	spellings := types.Map()
	for i := range m {
		entry := &m[i]
		if spellings[entry.Key] == nil {
			continue
		}
		if entry.Type, err = model.ParseType(fmt.Sprint(spellings[entry.Key])); err != nil {
			return nil, fmt.Errorf("key %q: %w", entry.Key, err)
		}
		if entry.Value, err = entry.Type.Fit(entry.Value); err != nil {
			return nil, fmt.Errorf(`key %q: %w; change the value, or its entry in "types"`, entry.Key, err)
		}
	}
	return m, nil
}
