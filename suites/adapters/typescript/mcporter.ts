// A long-lived program that calls tools through mcporter's runtime.

import { createRuntime } from "mcporter";
import { serve } from "./protocol.ts";

await serve({ name: "mcporter" }, async () => {
  const runtime = await createRuntime({ configPath: process.env.MCPORTER_CONFIG });
  return {
    call: async (tool: string): Promise<void> => void (await runtime.callTool("lab", tool)),
    close: (): Promise<void> => runtime.close(),
  };
});
