package merge

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRulesThatNameAModuleAreIndexed(t *testing.T) {
	var rules alphaRules
	forms := []string{`model.layers.%d.q_proj`, `^model.layers.%d.q_proj`, `layers\.%d\.q_proj$`, `.*\.%d.q_proj`}
	for i := range 400 {
		require.NoError(t, rules.add("", fmt.Sprintf(forms[i%4], i), alphaRule{alpha: float64(i)}))
	}
	require.Empty(t, rules.general, "each of these would be tried on every module")
	for i := range 400 {
		rule, _ := rules.find(fmt.Sprintf("model.layers.%d.q_proj", i))
		require.Equal(t, float64(i), rule.alpha)
	}
	_, found := rules.find("model.layers.2.xq_proj")
	require.False(t, found)
}
