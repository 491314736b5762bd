// requires: ai@7.1.5
import { generateId, generateText } from "ai";
import { MockLanguageModelV3 } from "ai/test";

const model = new MockLanguageModelV3({
  doGenerate: async ({ prompt }) => ({
    content: [{ type: "text", text: `You asked: ${prompt.at(-1).content[0].text}` }],
    finishReason: { unified: "stop", raw: "stop" },
    usage: { inputTokens: { total: 5 }, outputTokens: { total: 7 } },
    warnings: [],
  }),
});

export const handler = async () => {
  const result = await generateText({ model, prompt: "Where is order 42?" });
  return {
    same: [result.text, result.finishReason, result.usage.totalTokens],
    fresh: [result.response.id, generateId()],
  };
};
