package configfile

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func holding(text string) *model.Container {
	return &model.Container{Files: []model.File{{Name: "c", Data: mmapio.Bytes([]byte(text))}}}
}

func TestWithoutKeepsTheRestAsItWas(t *testing.T) {
	for before, after := range map[string]string{
		"{\n  \"a\": [0.0, Infinity],\n  \"q\": {\"q\": NaN},\n  \"z\": 1e-05\n}\n": "{\n  \"a\": [0.0, Infinity],\n  \"z\": 1e-05\n}\n",
		"{\r\n  \"q\": 1,\r\n  \"z\": \"NaN\"\r\n}":                                 "{\r\n  \"z\": \"NaN\"\r\n}",
		"\ufeff{\"a\": 1 , \"q\": null}":                                            `{"a": 1}`,
		`{"q": 1}`:                                                                  `{}`,
		`{"text": {"a": 1, "q": 2}, "other": {"q": 3}}`:                             `{"text": {"a": 1}, "other": {"q": 3}}`,
	} {
		c, err := Without(holding(before), "c", []string{"q"}, []string{"text", "q"})
		require.NoError(t, err)
		require.Equal(t, after, string(modeltest.Bytes(t, c.Files[0].Data)))
	}
}

func TestWith(t *testing.T) {
	for before, after := range map[string]string{
		`{"a": 1, "t" : true}`: `{"a": 1, "t" : false}`,
		"{\n  \"a\": 1\n}":     "{\n  \"t\": false,\n  \"a\": 1\n}",
		`{}`:                   "{\n  \"t\": false}",
	} {
		c, err := With(holding(before), "c", []string{"t"}, false)
		require.NoError(t, err)
		require.Equal(t, after, string(modeltest.Bytes(t, c.Files[0].Data)))
	}
}
