// A long-lived program that calls tools through mcporter's runtime.

import { createRuntime } from "mcporter";
import { serve } from "./protocol.ts";

// After a call that needs a login, the runtime rejects a promise that nothing awaits, which would end this process.
process.on("unhandledRejection", console.error);

await serve({ name: "mcporter" }, async ({ server }) => {
  const runtime = await createRuntime({ configPath: process.env.MCPORTER_CONFIG });
  return {
    call: async (tool: string): Promise<void> => void (await runtime.callTool(server, tool)),
    close: (): Promise<void> => runtime.close(),
  };
});
