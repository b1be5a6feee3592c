package step

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
)

func namesAfter(flags Flags, notices *model.Notices) (names, dropped []string, err error) {
	c := &model.Model{}
	for _, name := range []string{"model.h.0.weight", "model.h.0.bias", "model.h.10.weight", "head/kernel[0]"} {
		c.Tensors = append(c.Tensors, modeltest.Random(name, convert.Float32, 2))
	}
	chain, err := Start(c, Env{Notices: notices}).Apply(flags)
	if err != nil {
		return nil, nil, err
	}
	for _, t := range chain.Model.Tensors {
		names = append(names, t.Name)
	}
	return names, chain.Model.Dropped, nil
}

func TestFilters(t *testing.T) {
	for _, test := range []struct {
		flags Flags
		want  []string
	}{
		{Flags{"include": {"*.0.*"}}, []string{"model.h.0.weight", "model.h.0.bias"}},
		{Flags{"include": {"*.bias", "h*l*"}}, []string{"model.h.0.bias", "head/kernel[0]"}},
		{Flags{"include": {`head/kernel\[0]`}}, []string{"head/kernel[0]"}},
		{Flags{"include": {"model.h.[!0]?.*"}}, []string{"model.h.10.weight"}},
		{Flags{"exclude": {"model*"}}, []string{"head/kernel[0]"}},
		{Flags{"include": {"*.weight"}, "exclude": {"*.10.*", "*.bias"}}, []string{"model.h.0.weight"}},
	} {
		names, dropped, err := namesAfter(test.flags, nil)
		require.NoError(t, err)
		require.Equal(t, test.want, names)
		require.Len(t, dropped, 4-len(names))
	}
}

// The expected names are those of GNU sed -E.
func TestRename(t *testing.T) {
	for command, want := range map[string]string{
		`s/^model\.//`:             "h.10.weight",
		`s/\./_/`:                  "model_h.10.weight",
		`s/\./_/g`:                 "model_h_10_weight",
		`s|h\.([0-9]+)|blk/\1x|`:   "model.blk/10x.weight",
		`s/WEIGHT/<&>\&$1\//i`:     "model.h.10.<weight>&$1/",
		`s/(mod|model)/m/`:         "m.h.10.weight",
		`s,(h)\.(1)(0),\3\2\1\\,g`: `model.01h\.weight`,
	} {
		names, _, err := namesAfter(Flags{"rename": {command}}, nil)
		require.NoError(t, err, command)
		require.Equal(t, want, names[2], command)
	}
}

func TestRenamesFollowFiltersAndEachOther(t *testing.T) {
	var notices model.Notices
	names, dropped, err := namesAfter(Flags{"rename": {"s/model.//", "s/^h/blk/", "s/x/y/"}, "include": {"model.h.0.*"}}, &notices)
	require.NoError(t, err)
	require.Equal(t, []string{"blk.0.weight", "blk.0.bias"}, names)
	require.Contains(t, dropped, "blk.10.weight")
	require.Equal(t, []string{"--rename s/x/y/ changes no name"}, notices.All())
}

func TestWrongFiltersAndRenames(t *testing.T) {
	for cause, flags := range map[string]Flags{
		`"h.0" matches no tensor`:  {"include": {"*", "h.0"}},
		`"nothing" matches no`:     {"exclude": {"nothing"}},
		"not a shell pattern":      {"include": {"a["}},
		"would both be called":     {"rename": {"s/[0-9]+/N/"}},
		"without a name":           {"rename": {"s/^head.*//"}},
		"not s/REGEXP/TEXT/":       {"rename": {"s/a/b"}},
		"only g and i":             {"rename": {"s/a/b/p"}},
		`no group \2`:              {"rename": {`s/(a)/\2/`}},
		`does not know \U`:         {"rename": {`s/(a)/\U\1/`}},
		"missing closing )":        {"rename": {"s/(a/b/"}},
		"this ztfs has no --later": {"later": nil},
	} {
		_, _, err := namesAfter(flags, nil)
		require.ErrorContains(t, err, cause)
	}
}
