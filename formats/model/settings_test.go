package model_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func holding(text string) *model.Model {
	return model.Of().WithFile("c", mmapio.Bytes([]byte(text)))
}

func TestRemovingASettingKeepsTheRestAsItWas(t *testing.T) {
	for before, after := range map[string]string{
		"{\n  \"a\": [0.0, Infinity],\n  \"q\": {\"q\": NaN},\n  \"z\": 1e-05\n}\n": "{\n  \"a\": [0.0, Infinity],\n  \"z\": 1e-05\n}\n",
		"{\r\n  \"q\": 1,\r\n  \"z\": \"NaN\"\r\n}":                                 "{\r\n  \"z\": \"NaN\"\r\n}",
		"\ufeff{\"a\": 1 , \"q\": null}":                                            `{"a": 1 }`,
		`{"q": 1}`:                                                                  `{}`,
		`{"text": {"a": 1, "q": 2}, "other": {"q": 3}}`:                             `{"text": {"a": 1}, "other": {"q": 3}}`,
	} {
		c, err := holding(before).WithSettings("c",
			model.Setting{Path: []string{"q"}, Value: model.Absent{}},
			model.Setting{Path: []string{"text", "q"}, Value: model.Absent{}})
		require.NoError(t, err)
		require.Equal(t, after, string(modeltest.Bytes(t, c.Files[0].Data)))
	}
}

func TestSettingAValueKeepsTheRestAsItWas(t *testing.T) {
	for before, after := range map[string]string{
		`{"a": 1, "t" : true}`:        `{"a": 1, "t" : false}`,
		"{\n  \"a\": 1\n}":            "{\n  \"t\": false,\n  \"a\": 1\n}",
		` {"x": NaN, "t": -Infinity}`: ` {"x": NaN, "t": false}`,
		"\n{\"a\": 1}":                "\n{\n  \"t\": false,\"a\": 1}",
		`{}`:                          "{\n  \"t\": false}",
	} {
		c, err := holding(before).WithSettings("c", model.Setting{Path: []string{"t"}, Value: false})
		require.NoError(t, err)
		require.Equal(t, after, string(modeltest.Bytes(t, c.Files[0].Data)))
	}
}

func TestKeysAreTakenLiterally(t *testing.T) {
	c, err := holding(`{"a.b": {"0": 1, "*": 2}, "a": {"b": 3}}`).WithSettings("c",
		model.Setting{Path: []string{"a.b", "0"}, Value: "x"},
		model.Setting{Path: []string{"a.b", "*"}, Value: model.Absent{}},
		model.Setting{Path: []string{"a", "1"}, Value: true},
		model.Setting{Path: []string{"missing", "key"}, Value: true})
	require.NoError(t, err)
	require.JSONEq(t, `{"a.b": {"0": "x"}, "a": {"1": true, "b": 3}}`, string(modeltest.Bytes(t, c.File("c"))))
}

func TestSettingsPastTheLimitAreRefusedAndNotCut(t *testing.T) {
	large := holding(`{"labels": "` + strings.Repeat("x", 16<<20) + `"}`)
	_, err := large.Settings("c")
	require.ErrorContains(t, err, "over the limit of 16")
	_, err = large.WithSettings("c", model.Setting{Path: []string{"t"}, Value: false})
	require.ErrorContains(t, err, "over the limit of 16")
}
